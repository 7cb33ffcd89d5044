//! The device code of products with a factor in [`Panels`](super::Panels).

use millstream::lang::Number;
use millstream::lang::tile::{self, Factor, Matrix, MatrixMut, Tile};
use millstream::prelude::*;

use crate::matmul::kernels::finish;

/// The columns of a panel.
pub(crate) const PANEL: usize = 64;

/// The rows that one panel has in `panels`, the matrix in which each is `height` rows below the last.
#[device_fn]
pub(crate) fn panel_of<T: Number>(panels: Matrix<T>, panel: usize, height: usize) -> Matrix<T> {
    panels.submatrix(panel * height, 0, height, PANEL)
}

/// The first row of this block's tile of a result with so many `columns`, and its panel. Consecutive
/// blocks take consecutive panels, so a core keeps its rows in the cache and reads weights in order.
#[device_fn]
pub(crate) fn row_and_panel<const M: usize>(columns: usize) -> [usize; 2] {
    let panels = columns.div_ceil(PANEL);
    [block_id().x / panels * M, block_id().x % panels]
}

/// Each block takes `M` rows through one panel.
#[kernel]
pub(crate) fn matmul_packed<T: Factor<Sum = f32>, U: Number, const M: usize>(
    a: Matrix<T>,
    panels: Matrix<T>,
    bias: Option<Matrix<f32>>,
    epilogue: impl Fn(f32, usize, usize) -> U,
    #[out] c: MatrixMut<U>,
) {
    let [row, panel] = row_and_panel::<M>(c.columns());
    let b = panel_of(panels, panel, a.columns());
    let mut sum = Tile::<f32, M, PANEL>::zeros();
    let mut done = 0;
    if M >= 128 {
        // So many sums don't stay in the first cache, and deeper tiles fetch them less often.
        done = a.columns() / 128 * 128;
        for k in (0..done).step_by(128) {
            sum = tile::mma(a.load::<M, 128>(row, k), b.load::<128, PANEL>(k, 0), sum);
        }
    }
    for k in (done..a.columns()).step_by(64) {
        sum = tile::mma(a.load::<M, 64>(row, k), b.load::<64, PANEL>(k, 0), sum);
    }
    c.store(row, panel * PANEL, finish(sum, [row, panel * PANEL], bias, epilogue));
}
