//! Deferred checks: a failed check sets a sticky flag, and the thread exits at a later point.
//!
//! Between two calls of [`Emitter::exit_if_failed`], a thread that has failed computes garbage but writes
//! nothing outside its own block, and reads nothing that it doesn't own. Exiting is safe there:
//! barriers and warp operations don't wait for threads that have exited.
//!
//! Garbage can send lanes different ways at a branch that they should agree on. If they then wait at
//! different kinds of warp instruction, the hardware hangs, or runs one's instruction on the other's
//! registers. So every vote and warp operation follows [`Emitter::exit_unless_whole_warp`]: a failed lane takes
//! no part in it, and a warp that has lost a lane, from which it would read garbage, exits.

use millstream_ir::{Fault, Kernel, Scalar, abi};

use super::Emitter;
use super::control::has_check;
use super::stop::OWN_MEMORY;
use crate::text::{Block, Function, Hint, Place, Slot, Ty, Val, list};

/// The stop word once a thread has failed, until a failed thread claims the report. Only its second
/// byte is set, so a plain store of that byte can't undo a claim or the host's stop.
const UNREPORTED: u32 = 1 << 8;

#[derive(Debug)]
pub(super) struct Checks {
    ok: Slot,
    /// The code and values of the last check that was reached while `ok`.
    code: Slot,
    values: [Slot; 3],
    /// The id of the block that the last check was made for, or along x the thread's own global id.
    block_id: [Slot; 3],
    /// Whether the checks give their own thread's global x, as in a coarsened kernel.
    gives_x: bool,
    failed: Block,
    /// The kernel's end.
    pub(super) done: Block,
    /// Whether the kernel has a loop that polls the stop word.
    has_long_loop: bool,
    /// Whether the kernel has a check or a poll, and so may lose a lane.
    loses_lanes: bool,
    /// Whether a check has been made since the last [`Emitter::exit_if_failed`], so that `ok` may be false.
    pub(super) may_have_failed: bool,
    /// Whether a thread exits at the check that it fails. Deferring pays only where loads can then be
    /// made early, which a loop that ends on what it loads doesn't allow.
    pub(super) exits_at_once: bool,
    /// Whether every lane in the mask is known to be still running here.
    pub(super) all_present: bool,
}

impl Checks {
    pub(super) fn new(f: &mut Function, kernel: &Kernel, has_long_loop: bool) -> Self {
        Self {
            ok: f.slot_with(Val::TRUE),
            code: f.slot(Scalar::U32),
            values: [(); 3].map(|()| f.slot(Scalar::U64)),
            block_id: [(); 3].map(|()| f.slot_with(Val::u64(0))),
            gives_x: false,
            failed: f.block(),
            done: f.block(),
            has_long_loop,
            loses_lanes: has_long_loop || kernel.body.iter().any(has_check),
            may_have_failed: false,
            exits_at_once: false,
            all_present: false,
        }
    }
}

impl Emitter<'_> {
    /// Whether every check so far has passed.
    pub(super) fn ok(&mut self) -> Val {
        if self.checks.may_have_failed { self.f.get(self.checks.ok) } else { Val::TRUE }
    }

    /// Notes that the checks from here on are made for the block with the id `self.block_id`.
    pub(super) fn begin_checks_of_block(&mut self) {
        for (slot, id) in self.checks.block_id.into_iter().zip(self.block_id) {
            self.f.set(slot, id);
        }
    }

    pub(super) fn check(&mut self, condition: Val, code: u64, values: &[Val]) {
        let ok = self.ok();
        let words: Vec<Val> = values.iter().map(|&value| self.f.word_of(value)).collect();
        // Only a check in a coarsened kernel has a fourth value.
        self.checks.gives_x |= words.len() > self.checks.values.len();
        let notes = self.checks.values.into_iter().chain([self.checks.block_id[0]]).zip(words);
        for (slot, new) in notes.chain([(self.checks.code, Val::u32(code as u32))]) {
            let old = self.f.get(slot);
            let kept = self.f.select(ok, new, old);
            self.f.set(slot, kept);
        }
        let ok = self.f.and(ok, condition);
        self.f.set(self.checks.ok, ok);
        self.checks.may_have_failed = true;
        self.stop.block_is_whole &= !self.stop.counts_failures;
        if self.checks.exits_at_once {
            self.exit_if_failed();
        }
    }

    /// Ends the thread here if it has failed.
    pub(super) fn exit_if_failed(&mut self) {
        if !self.checks.may_have_failed {
            return;
        }
        let ok = self.ok();
        if self.checks.has_long_loop {
            // Once a lane has branched off, the assembler may hold it until the rest of its warp gets
            // out of a loop. So it stops the launch first, and that loop with it.
            let text = "@!$0 st.volatile.global.u8 [$1+1], 1;";
            let operands = list([ok, self.words[abi::FAULT]]);
            self.f.statement(format_args!(
                r#"call void asm sideeffect "{text}", "b,l"({operands}) {OWN_MEMORY}"#
            ));
        }
        // A block of its own lets LLVM sink the selects of `check` out of the common path.
        let on = self.f.unless(ok);
        self.f.goto(self.checks.failed);
        self.f.enter(on);
        self.f.set(self.checks.ok, Val::TRUE);
        for slot in self.checks.values.into_iter().chain([self.checks.code]) {
            self.f.set(slot, Val::undefined(slot.ty));
        }
        (self.checks.may_have_failed, self.checks.all_present) = (false, false);
    }

    /// Ends this thread if it has failed, or if another lane in the mask has exited. That lane has
    /// already reported its failure, or found the launch stopped.
    pub(super) fn exit_unless_whole_warp(&mut self) {
        self.exit_if_failed();
        if self.checks.loses_lanes && !self.checks.all_present {
            let present = self.ballot(Val::TRUE);
            let all = self.f.eq(present, self.mask);
            self.f.require(all, self.checks.done, Hint::Likely);
            self.checks.all_present = true;
        }
    }

    /// Writes the code that failed threads end in, after the kernel's own.
    pub(super) fn report_failures(&mut self) {
        let (f, claim, done) = (&mut self.f, self.words[abi::FAULT], self.checks.done);
        f.goto(done);
        f.enter(self.checks.failed);
        let unclaimed = Val::u32(if self.checks.has_long_loop { UNREPORTED } else { 0 });
        let claimed = Val::u32(UNREPORTED | abi::STOP);
        let was = f.compare_exchange(claim, unclaimed, claimed, super::memory::DEVICE);
        let first = f.eq(was, unclaimed);
        f.require(first, done, Hint::None);
        let link = f.offset(claim, Scalar::U64, Val::u64(1));
        let report = f.load(Ty::Pointer(super::GLOBAL), Place::new(link, 8));
        for (n, slot) in [self.checks.code].into_iter().chain(self.checks.values).enumerate() {
            let word = f.get(slot);
            let (word, place) =
                (f.word_of(word), f.element(report, Scalar::U64, Val::u64(n as u64)));
            f.store(place, word);
        }
        for axis in 0..3 {
            let (id, word) = (self.failed_thread(axis), (Fault::THREAD_WORD + axis) as u64);
            let place = self.f.element(report, Scalar::U64, Val::u64(word));
            self.f.store(place, id);
        }
        self.f.enter(done);
    }

    /// The global id, along one axis, of the thread that the failed check was made for.
    fn failed_thread(&mut self, axis: usize) -> Val {
        if axis == 0 && self.checks.gives_x {
            return self.f.get(self.checks.block_id[0]);
        }
        let block = match self.variant.geometry.is_looped() {
            true => self.f.get(self.checks.block_id[axis]),
            false => self.reread_special("ctaid", axis),
        };
        let local = self.local_id_from(axis, |this, axis| this.reread_special("tid", axis));
        let local = self.f.cast(local, Scalar::U64);
        let first = self.f.mul(block, Val::u64(self.variant.block[axis].into()));
        self.f.add(first, local)
    }
}
