//! Loops whose loads a GPU starts some iterations ahead.

use super::*;

const SIDE: usize = 64;
const STEP: usize = 32;
const MOST_STEPS: usize = 21;

type Sum = Tile<f32, SIDE, SIDE>;

/// Adds the products of the `STEP` columns of `a`, and rows of `b`, from `k` on.
#[device_fn]
fn step(a: Matrix<bf16>, b: Matrix<bf16>, k: usize, sum: Sum) -> Sum {
    tile::mma(a.load::<SIDE, STEP>(0, k), b.load::<STEP, SIDE>(k, 0), sum)
}

/// Aligned factors, and a result for each of some blocks.
struct Rig {
    stream: DeviceStream,
    a: Padded<bf16>,
    b: Padded<bf16>,
    c: Padded<f32>,
    /// What each step adds to each element.
    parts: Vec<Vec<i32>>,
}

impl Rig {
    async fn new(blocks: usize) -> Result<Self> {
        let (stream, depth) = (stream().await, STEP * MOST_STEPS);
        let factor = |seed| {
            Vec::from_iter((0..SIDE * depth).map(|at| match seed {
                1 => noise(1, at / depth, at % depth),
                _ => noise(2, at % depth, at / depth),
            }))
        };
        let (rows, columns) = (factor(1), factor(2));
        let part = |step: usize| {
            let dot = |at: usize| {
                let [row, column] = [at / SIDE, at % SIDE].map(|line| line * depth + step * STEP);
                (0..STEP).map(|k| rows[row + k] * columns[column + k]).sum()
            };
            (0..SIDE * SIDE).map(dot).collect()
        };
        Ok(Self {
            a: Padded::of_noise(&stream, [SIDE, depth], Layout::ROWS, 1).await?,
            b: Padded::of_noise(&stream, [depth, SIDE], Layout::COLUMNS, 2).await?,
            c: Padded::blank(&stream, [blocks * SIDE, SIDE], Layout::ROWS).await?,
            parts: (0..MOST_STEPS).map(part).collect(),
            stream,
        })
    }

    /// Asserts that each block's result is the sum of the steps that `steps` gives for its number.
    async fn summed(&self, steps: impl Fn(usize) -> Vec<usize>) -> Result<()> {
        let steps = Vec::from_iter((0..self.c.size[0] / SIDE).map(steps));
        let sum = |row: usize, column| {
            steps[row / SIDE].iter().map(|&step| self.parts[step][row % SIDE * SIDE + column]).sum()
        };
        self.c.holds(&self.stream, sum).await
    }
}

/// Block `n` takes `n` steps.
#[kernel]
fn counted(a: Matrix<bf16>, b: Matrix<bf16>, c: MatrixMut<f32>) {
    let mut sum = Sum::zeros();
    for k in (0..block_id().x * STEP).step_by(STEP) {
        sum = step(a, b, k, sum);
    }
    c.store(block_id().x * SIDE, 0, sum);
}

#[tokio::test]
async fn a_loop_may_have_any_number_of_iterations() -> Result<()> {
    let mut rig = Rig::new(MOST_STEPS + 1).await?;
    for threads in [64, 128] {
        let call = counted(rig.a.view(), rig.b.view(), rig.c.view_mut());
        rig.stream.launch(call.grid(MOST_STEPS + 1, threads));
        rig.summed(|block| (0..block).collect()).await?;
        rig.stream.fill(rig.c.buffer.slice_mut(16..16 + SIDE), 5.0);
    }
    Ok(())
}

#[tokio::test]
async fn blocks_that_are_counted_on_the_device_each_start_their_loop_afresh() -> Result<()> {
    /// Only the last 12 blocks store, so that the others have run where they do.
    #[kernel]
    fn last_blocks(a: Matrix<bf16>, b: Matrix<bf16>, c: MatrixMut<f32>) {
        let from_end = grid_dim().x - 1 - block_id().x;
        let mut sum = Sum::zeros();
        for k in (0..from_end % 12 * STEP).step_by(STEP) {
            sum = step(a, b, k, sum);
        }
        c.store(from_end * SIDE, 0, sum);
    }

    let mut rig = Rig::new(12).await?;
    let is_gpu = rig.stream.device().info().kind == millstream::DeviceKind::Cuda;
    let counts = rig.stream.upload([if is_gpu { 20_000 } else { 30 }, 1, 1]).await?;
    let call = last_blocks(rig.a.view(), rig.b.view(), rig.c.view_mut());
    rig.stream.launch(call.grid_from(&counts, 128));
    rig.summed(|block| (0..block).collect()).await
}

#[tokio::test]
async fn loops_may_nest_and_follow_each_other() -> Result<()> {
    #[kernel]
    fn nested(a: Matrix<bf16>, b: Matrix<bf16>, c: MatrixMut<f32>) {
        let (mut sum, block) = (Sum::zeros(), block_id().x);
        for outer in 0..block {
            sum = step(a, b, (20 - outer) * STEP, sum);
            for inner in 0..outer * 2 {
                sum = step(a, b, (outer + inner) * STEP, sum);
            }
        }
        for last in block..4 {
            sum = step(a, b, last * STEP, sum);
        }
        c.store(block * SIDE, 0, sum);
    }

    let mut rig = Rig::new(7).await?;
    rig.stream.launch(nested(rig.a.view(), rig.b.view(), rig.c.view_mut()).grid(7, 128));
    let iteration = |outer: usize| (outer..3 * outer).chain([20 - outer]);
    rig.summed(|block| (0..block).flat_map(iteration).chain(block..4).collect()).await
}

#[tokio::test]
async fn a_loop_may_skip_iterations_and_be_left_early() -> Result<()> {
    #[kernel]
    fn leaving(a: Matrix<bf16>, b: Matrix<bf16>, c: MatrixMut<f32>) {
        let mut sum = Sum::zeros();
        for n in 0..a.columns() / STEP {
            let (left, right) =
                (a.load::<SIDE, STEP>(0, n * STEP), b.load::<STEP, SIDE>(n * STEP, 0));
            if n == block_id().x {
                break;
            } else if n % 3 == 1 {
                continue;
            }
            sum = tile::mma(left, right, sum);
        }
        let mut n = 20;
        while n > 17 + block_id().x {
            sum = step(a, b, n * STEP, sum);
            n -= 1;
        }
        c.store(block_id().x * SIDE, 0, sum);
    }

    let mut rig = Rig::new(12).await?;
    rig.stream.launch(leaving(rig.a.view(), rig.b.view(), rig.c.view_mut()).grid(12, 128));
    rig.summed(|block| (0..block).filter(|n| n % 3 != 1).chain(18 + block..21).collect()).await
}

const PAGED_LINE: u32 = line!() + 5;
#[kernel]
fn paged(a: Matrix<bf16>, b: Matrix<bf16>, pages: &[u32], count: usize, c: MatrixMut<f32>) {
    let mut sum = Sum::zeros();
    for n in 0..count {
        let page = pages[n] as usize;
        assert!(page < MOST_STEPS, "there is no page {page}");
        sum = step(a, b, page * STEP, sum);
    }
    c.store(block_id().x * SIDE, 0, sum);
}

const PAGES: [u32; 12] = [7, 0, 20, 20, 3, 11, 1, 19, 2, 8, 13, 5];

#[tokio::test]
async fn a_loop_reads_no_further_in_its_page_table_than_it_goes() -> Result<()> {
    let mut rig = Rig::new(2).await?;
    for count in [0, 1, 2, 12] {
        for table in [PAGES[..count].to_vec(), [&PAGES[..count], &[u32::MAX; 9]].concat()] {
            let pages = rig.stream.upload(table).await?;
            let call = paged(rig.a.view(), rig.b.view(), &pages, count, rig.c.view_mut());
            rig.stream.launch(call.grid(2, 128)).await?;
            rig.summed(|_| PAGES[..count].iter().map(|&page| page as usize).collect()).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_page_or_a_short_page_table_is_a_fault_with_its_line() -> Result<()> {
    let Rig { stream, a, b, .. } = Rig::new(0).await?;
    let counts = stream.upload([3, 1, 1]).await?;
    for (bad, is_indirect) in [(0, false), (1, false), (11, false), (0, true), (9, true)] {
        let mut table = PAGES;
        table[bad] = 4000;
        let past_end =
            format!("the len is {bad} but the index is {bad} at {}:{PAGED_LINE}", file!());
        let no_page = format!("there is no page 4000 at {}:{}", file!(), PAGED_LINE + 1);
        for (table, message) in [(&table[..], no_page), (&table[..bad], past_end)] {
            let pages = stream.upload(table).await?;
            let mut c = Padded::blank(&stream, [3 * SIDE, SIDE], Layout::ROWS).await?;
            let call = paged(a.view(), b.view(), &pages, 12, c.view_mut());
            let call = if is_indirect { call.grid_from(&counts, 128) } else { call.grid(3, 128) };
            fails(&stream, call, ErrorKind::Kernel, &message).await;
        }
    }
    stream.device().health()
}

#[tokio::test]
async fn a_product_in_a_graph_sees_what_the_products_before_it_wrote() -> Result<()> {
    const ORDER: usize = 2 * SIDE;
    let (stream, size) = (stream().await, [ORDER; 2]);
    let shifts = |row, column| i32::from((column + 1) % ORDER == row);
    let shift = Padded::<f32>::new(&stream, size, Layout::ROWS, shifts).await?;
    let mut x = Padded::<f32>::of_noise(&stream, size, Layout::ROWS, 1).await?;
    let mut y = Padded::<f32>::blank(&stream, size, Layout::ROWS).await?;
    let record = async |s: DeviceStream| {
        let multiply = |a: &Padded<f32>, b: &Padded<f32>, c: &mut Padded<f32>| {
            let call = product::<f32, SIDE, SIDE, STEP>(a.view(), b.view(), c.view_mut());
            s.launch(call.grid([2, 2], 128));
        };
        // The shift may be loaded while the product before is running, and the other factor may not.
        for _ in 0..2 {
            multiply(&x, &shift, &mut y);
            multiply(&shift, &y, &mut x);
        }
        Ok(())
    };
    let graph = stream.capture(record).await?;
    stream.replay(&graph);
    stream.replay(&graph);
    x.holds(&stream, |row, column| noise(1, (row + ORDER - 4) % ORDER, (column + 4) % ORDER)).await
}
