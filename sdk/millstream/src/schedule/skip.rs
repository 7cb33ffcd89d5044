//! Stopping work that the device already has, once its inputs turn out to be bad.
//!
//! Nobody wants the output of such work, and a loop might never end on such inputs.

use millstream_driver::Cause;

use super::effects::Effects;
use super::op::OpId;
use super::state::State;
use super::stream::Fence;
use super::{StreamId, Work};

impl State {
    /// Stops a stream's first operation, or the loops in it, if what they read is bad.
    #[cold]
    pub(super) fn stop_skipped(&mut self, id: OpId, effects: &mut Effects) {
        let (op, stream) = (&self.ops[id], &self.streams[self.ops[id].at.stream]);
        if matches!(*op.work, Work::Replay(_)) {
            self.stop_skipped_nodes(id, effects);
        } else if !op.flags.is_stopping
            && op.work.action().is_some()
            && stream.first_submitted().is_some()
            && self.reads_poison(op)
            && self.is_first(id)
        {
            self.stop_commands(id, effects);
        }
    }

    /// Whether all that an operation follows has retired, so that the poison of its inputs is exact (S4).
    fn is_first(&self, id: OpId) -> bool {
        let op = &self.ops[id];
        self.streams[op.at.stream].retired() + 1 == op.at.index
            && op.dependencies.iter().all(|at| self.streams.has_retired(*at))
    }

    /// Takes in the nodes that have failed so far in the replay at a value of a stream's queue.
    pub(super) fn nodes_failed(
        &mut self,
        stream: StreamId,
        value: u64,
        nodes: &[u32],
        effects: &mut Effects,
    ) {
        let stream = &self.streams[stream];
        let place = value.checked_sub(stream.signalled + 1);
        let Some(command) = place.and_then(|it| stream.in_flight.get(it as usize)) else { return };
        let (id, steps) = (command.op, nodes.iter().map(|node| command.steps.start + node));
        self.ops[id].failure_state().failed_so_far.extend(steps);
        self.stop_skipped_nodes(id, effects);
    }

    /// Stops the loops of a replay that read poison or follow from a failed node, if there is news.
    pub(super) fn stop_skipped_nodes(&mut self, id: OpId, effects: &mut Effects) {
        let op = &self.ops[id];
        let Work::Replay(plan) = &*op.work else { return };
        if !plan.may_not_end || (op.flags.has_exact_inputs && op.failure_state.is_none()) {
            return;
        }
        let (is_first, failures) = (self.is_first(id), op.failure_state.as_deref());
        let is_real = |cause: &Cause| *cause != Cause::Stopped && !cause.is_empty_grid();
        let count = failures.map_or(0, |it| {
            let reported = it.failures.iter().filter(|(_, cause)| is_real(cause)).count();
            reported + it.failed_so_far.len() + it.collective_errors.len()
        });
        let has_news = count > failures.map_or(0, |it| it.followed)
            || (is_first && !op.flags.has_exact_inputs && (count > 0 || self.reads_poison(op)));
        let news = has_news.then(|| (plan.clone(), self.propagate_from(op, is_first).skipped));
        self.ops[id].flags.has_exact_inputs = is_first;
        let Some((plan, mut skipped)) = news else { return };

        let stream_id = self.ops[id].at.stream;
        let (state, stream) = (self.ops[id].failure_state(), &self.streams[stream_id]);
        let is_stopped = |step: u32| {
            let node = &plan.nodes[step as usize];
            skipped[step as usize] && node.stoppable && node.may_not_end()
        };
        let commands = stream.in_flight.iter().zip(stream.signalled + 1..stream.accepted + 1);
        for (command, value) in commands.filter(|(command, _)| command.op == id) {
            let steps = command.steps.clone().filter(|step| is_stopped(*step));
            let nodes = Vec::from_iter(steps.map(|step| step - command.steps.start));
            if nodes.len() == 1 && command.steps.len() == 1 {
                effects.stop(stream.queue(), Fence { stream: stream_id, value });
            } else if !nodes.is_empty() {
                let queue = stream.queue().clone();
                effects.defer(move || queue.skip(value, &nodes));
            }
        }
        // The nodes that are not yet submitted are left out.
        skipped.iter_mut().zip(&state.skipped).for_each(|(new, old)| *new |= old);
        (state.skipped, state.followed) = (skipped, count);
    }
}
