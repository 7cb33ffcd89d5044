//! All that decides what a fused kernel is. No argument's value is a part of it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Kernel, Param};

/// A fused kernel, in which each thread runs the ingredients one after another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Recipe {
    /// The kernel's name.
    pub name: String,
    /// The kernel's parameters.
    pub params: Vec<Param>,
    /// The launches, in order.
    pub ingredients: Vec<Ingredient>,
    /// If it is there, the kernel is one block that runs the ingredients in rounds, with a barrier
    /// after each ingredient.
    pub repeat: Option<Repeat>,
}

/// When a kernel starts another round: while a flag is not 0, up to a limit. These are parameters' indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Repeat {
    /// The slice of `U32`s that holds the flag.
    pub flag_slice: u32,
    /// The `U64` that says which of its scalars the flag is.
    pub flag_index: u32,
    /// The `U64` that is the most rounds.
    pub limit: u32,
}

/// One launch in a fused kernel. Two are equal only if they have the same `Arc` of a kernel.
#[derive(Clone, Debug)]
pub struct Ingredient {
    /// Its kernel, which [can be fused](super::can_be_fused).
    pub kernel: Arc<Kernel>,
    /// What stands for each of that kernel's parameters.
    pub bindings: Vec<Binding>,
    /// Where each of its [accesses](super::Footprint::accesses) goes.
    pub routes: Vec<Route>,
    /// If not all threads run it, the `U64` parameter that says how many along x do.
    pub threads: Option<u32>,
    /// Whether it keeps its checks. At most one ingredient does, and its sites keep their ids.
    pub is_checked: bool,
}

/// A parameter of the fused kernel, in the place of an ingredient's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    /// The parameter with this index, which is of the same kind.
    Param(u32),
    /// For a slice that is only ever in registers, the `U64` parameter that is its length.
    Length(u32),
}

/// Where a load or a store goes. A register holds one scalar of a slice for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// To memory.
    Memory,
    /// To the register with this number.
    Register(u32),
    /// To memory, after which the register with this number holds the scalar too.
    Both(u32),
}

impl Recipe {
    /// Makes the kernel.
    pub fn kernel(&self) -> Kernel {
        crate::passes::fuse(self)
    }
}

impl Ingredient {
    fn identity(&self) -> impl Eq + Hash {
        let Self { kernel, bindings, routes, threads, is_checked } = self;
        (Arc::as_ptr(kernel), bindings, routes, threads, is_checked)
    }
}

impl PartialEq for Ingredient {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Ingredient {}

impl Hash for Ingredient {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
