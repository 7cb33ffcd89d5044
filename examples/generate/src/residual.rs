//! The residual that runs through the layers, and the products that read it and add to it.

use millstream::Result;
use millstream::prelude::*;

use crate::kernels::features::{add_and_normalize, normalizing_threads, swiglu};
use crate::kernels::fused::{self, NormArgument};
use crate::kernels::{cast, cast_mut};
use crate::weights::Linear;

/// A step's residual. In a fused step, which decodes, each of its methods is one kernel.
pub(crate) struct Residual<'a> {
    pub(crate) s: &'a DeviceStream,
    pub(crate) width: usize,
    pub(crate) epsilon: f32,
    pub(crate) is_fused: bool,
    pub(crate) sum: &'a mut Slice<f32>,
    /// What [`normalize`](Self::normalize) adds to the sum. A fused step leaves it at zero.
    pub(crate) update: &'a mut Slice<bf16>,
    /// The norm of the sum, but for the division that `parts` sums of squares for each row stand for.
    pub(crate) normalized: &'a mut Slice<bf16>,
    pub(crate) squares: &'a mut Slice<f32>,
    pub(crate) parts: usize,
}

impl Residual<'_> {
    /// Adds the update to the sum, and takes the whole of the norm whose weights are `gains`.
    pub(crate) fn normalize(&mut self, gains: &Slice<bf16>) {
        let (sum, to) = (cast_mut(self.sum), cast_mut(self.normalized));
        let call = add_and_normalize(self.epsilon, cast(gains), cast(self.update), sum, to);
        self.s.launch(call.grid(self.update.len() / self.width, normalizing_threads(self.width)));
        self.parts = 0;
    }

    /// Adds `linear` of `x` to the sum, and takes the norm whose weights are `gains`.
    pub(crate) async fn add(
        &mut self,
        linear: &Linear,
        x: &Slice<bf16>,
        gains: &Slice<bf16>,
    ) -> Result<()> {
        if let Some(product) = linear.product(x).filter(|_| self.is_fused) {
            self.s.launch(product.add(gains, self.sum, self.normalized, self.squares));
            self.parts = fused::parts(self.width);
        } else {
            linear.apply(self.s, x, self.update).await?;
            self.normalize(gains);
        }
        Ok(())
    }

    /// Writes `linear` of the norm to `y`.
    pub(crate) async fn project(&self, linear: &Linear, y: &mut Slice<bf16>) -> Result<()> {
        match linear.product(self.normalized).filter(|_| self.is_fused) {
            Some(product) => drop(self.s.launch(product.project(self.norm(), y))),
            None => linear.apply(self.s, self.normalized, y).await?,
        }
        Ok(())
    }

    /// Writes the SwiGLU of `linear` of the norm to `y`. `wide` is scratch memory, twice as large.
    pub(crate) async fn gate(
        &self,
        linear: &Linear,
        wide: &mut Slice<bf16>,
        y: &mut Slice<bf16>,
    ) -> Result<()> {
        if let Some(product) = linear.product(self.normalized) {
            let call =
                if self.is_fused { product.gate(self.norm(), y) } else { product.gate_many(y) };
            self.s.launch(call);
        } else {
            let rows = self.sum.len() / self.width;
            let vectors = y.len() / rows / 4;
            linear.apply(self.s, self.normalized, wide).await?;
            self.s.launch(swiglu(vectors, cast(wide), cast_mut(y)).over([vectors, rows]));
        }
        Ok(())
    }

    fn norm(&self) -> NormArgument<'_> {
        let &Self { parts, width, epsilon, .. } = self;
        // Sums that this step has not written may be those of one that failed.
        let squares = self.squares.slice(..self.sum.len() / width * parts);
        NormArgument { squares, parts, width: width as f32, epsilon }
    }
}
