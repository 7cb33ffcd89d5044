//! A thread's place in the launch, and the loop over blocks that some geometries need.

use millstream_ir::{Fault, Geometry, Scalar, Space, abi, limits};

use super::stop::OWN_MEMORY;
use super::{Emitter, GLOBAL};
use crate::text::{Hint, Ty, Val};

/// From this many blocks on, having each one release the next kernel costs more than it saves.
const MANY_BLOCKS: u32 = 1 << 14;

const AXES: [&str; 3] = ["x", "y", "z"];

impl Emitter<'_> {
    /// Waits for the kernel before this one, and then lets the next one start and wait. In the other
    /// order, a whole queue of kernels would take up the device behind a slow one.
    pub(super) fn overlap_with_neighbours(&mut self) {
        let mut first = None;
        if self.has_pipelines() && !self.variant.geometry.is_looped() {
            self.locate_block();
            first = self.first_pipeline();
        }
        first.iter().for_each(|first| self.start_settled_loads(first));
        let text = format!(
            "{{ .reg .b32 x, y; .reg .pred few; mov.u32 x, %nctaid.x; mov.u32 y, %nctaid.y; \
             mul.lo.u32 x, x, y; setp.lt.u32 few, x, {MANY_BLOCKS}; \
             griddepcontrol.wait; @few griddepcontrol.launch_dependents; }}"
        );
        self.f.statement(format_args!(r#"call void asm sideeffect "{text}", "~{{memory}}"()"#));
        first.iter().for_each(|first| self.start_unsettled_loads(first));
    }

    /// Runs the kernel's body for each block that this hardware block stands for.
    pub(super) fn grid(&mut self) {
        if self.variant.geometry.is_looped() {
            return self.looped_grid();
        }
        self.locate_block();
        self.poll_at_block_start();
        self.block();
    }

    /// Reads the block's place in a grid that isn't looped.
    fn locate_block(&mut self) {
        for axis in 0..3 {
            let most = self.variant.most_blocks(axis);
            let (id, dim) =
                (self.special("ctaid", axis, most), self.special("nctaid", axis, most + 1));
            self.block_id[axis] = self.f.cast(id, Scalar::U64);
            self.grid_dim[axis] = self.f.cast(dim, Scalar::U64);
        }
    }

    fn looped_grid(&mut self) {
        self.grid_dim = self.block_counts();
        let [x, y, z] = self.grid_dim;
        let (plane, done) = (self.f.mul(x, y), self.f.block());
        let total = self.f.mul(plane, z);
        let any = self.f.is_nonzero(total);
        if self.variant.geometry == Geometry::Indirect {
            // Three `u32` counts can multiply to a multiple of 2^64, so each is tested alone.
            let nonzero = [x, y, z].map(|count| self.f.is_nonzero(count));
            let any = self.f.all(nonzero);
            // One thread says that the grid is empty, so that the rest don't queue at the claim.
            let others = [self.special("ctaid", 0, 1 << 31), self.thread_index()];
            let [block, thread] = others.map(|index| self.f.is_nonzero(index));
            let is_other = self.f.or(block, thread);
            let is_silent = self.f.or(any, is_other);
            self.check(is_silent, Fault::EMPTY_GRID, &[]);
            self.exit_if_failed();
            self.f.require(any, done, Hint::None);
            let within = [0, 1, 2].map(|n| self.f.le(self.grid_dim[n], Val::u64(limits::GRID[n])));
            let within = self.f.all(within);
            self.check(within, Fault::GRID_TOO_LARGE, &[x, y, z]);
            self.exit_if_failed();
        }
        self.f.require(any, done, Hint::None);
        let [first, stride] = ["ctaid", "nctaid"].map(|name| {
            let register = self.special(name, 0, 1 << 31);
            self.f.cast(register, Scalar::U64)
        });
        let slot = self.f.slot_with(first);
        let head = self.f.loop_head();
        self.stop.block_is_whole = false;
        let number = self.f.get(slot);
        let more = self.f.lt(number, total);
        self.f.require(more, done, Hint::None);
        let row = self.f.div(number, x);
        self.block_id = [self.f.rem(number, x), self.f.rem(row, y), self.f.div(row, y)];
        self.block();
        if self.kernel.bytes_in(&Space::Shared) > 0 || self.kernel.any(|stmt| stmt.is_barrier()) {
            self.barrier();
        }
        let next = self.f.add(number, stride);
        self.f.set(slot, next);
        self.close_loop(self.stop.between_blocks(), Val::TRUE, [head, done], Hint::Rolled);
        self.f.enter(done);
    }

    fn block_counts(&mut self) -> [Val; 3] {
        let size = |axis: usize| self.words[abi::SIZE + axis];
        let size = [size(0), size(1), size(2)];
        if self.variant.geometry == Geometry::Indirect {
            let ty = Ty::Pointer(GLOBAL);
            let counts = self.f.instruction(ty, format_args!("inttoptr {} to {ty}", size[0]));
            return [0, 1, 2].map(|axis| {
                let place = self.f.element(counts, Scalar::U32, Val::u64(axis));
                let count = self.f.load(Scalar::U32.into(), place);
                self.f.cast(count, Scalar::U64)
            });
        }
        [0, 1, 2].map(|axis| {
            let threads = u64::from(self.variant.block[axis]);
            let padded = self.f.add(size[axis], Val::u64(threads - 1));
            self.f.div(padded, Val::u64(threads))
        })
    }

    fn block(&mut self) {
        self.begin_checks_of_block();
        self.clear_shared();
        self.mask = self.first_mask();
        self.region(&self.kernel.body, None);
        self.exit_if_failed();
    }

    /// The lanes that the block has in this thread's warp.
    pub(super) fn first_mask(&mut self) -> Val {
        let (whole, rest) = (self.variant.threads() & !31, self.variant.threads() & 31);
        if rest == 0 {
            return Val::u32(u32::MAX);
        }
        let thread = self.thread_index();
        let in_whole_warp = self.f.lt(thread, Val::u32(whole));
        self.f.select(in_whole_warp, Val::u32(u32::MAX), Val::u32((1 << rest) - 1))
    }

    pub(super) fn local_id(&mut self, axis: usize) -> Val {
        self.local_id_from(axis, Self::hardware_id)
    }

    /// The thread's local id, given a way to read the hardware's.
    pub(super) fn local_id_from(&mut self, axis: usize, read: fn(&mut Self, usize) -> Val) -> Val {
        let Some(patch) = self.patch.filter(|_| axis < 2) else { return read(self, axis) };
        let hardware = [0, 1].map(|axis| read(self, axis));
        patch.place(&mut self.f, hardware, self.variant.block[0])[axis]
    }

    fn hardware_id(&mut self, axis: usize) -> Val {
        match self.variant.block[axis] {
            1 => Val::u32(0),
            threads => self.special("tid", axis, threads.into()),
        }
    }

    pub(super) fn thread_index(&mut self) -> Val {
        (0..3).rev().fold(Val::u32(0), |outer, axis| {
            let outer = self.f.mul(outer, Val::u32(self.variant.block[axis]));
            let local = self.hardware_id(axis);
            self.f.add(outer, local)
        })
    }

    /// Reads a special register as a `U64`, here and now. LLVM would reuse an earlier read of the
    /// ordinary kind, which would hold a register from there to here.
    pub(super) fn reread_special(&mut self, name: &str, axis: usize) -> Val {
        let asm = format!(r#"asm sideeffect "mov.u32 $0, %{name}.{};", "=r""#, AXES[axis]);
        let value =
            self.f.instruction(Scalar::U32.into(), format_args!("call i32 {asm}() {OWN_MEMORY}"));
        self.f.cast(value, Scalar::U64)
    }

    /// Reads a special register whose value is below `end`.
    fn special(&mut self, name: &str, axis: usize, end: u64) -> Val {
        let name = format!("llvm.nvvm.read.ptx.sreg.{name}.{}", AXES[axis]);
        self.f.declare(format!("i32 @{name}()"));
        let range = self.f.metadata(|_| format!("!{{i32 0, i32 {end}}}"));
        self.f.instruction(Scalar::U32.into(), format_args!("call i32 @{name}(), !range !{range}"))
    }
}
