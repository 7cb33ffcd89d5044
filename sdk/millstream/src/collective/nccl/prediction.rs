//! Guessing a group's next collective call from its earlier ones.

use std::collections::VecDeque;

use crate::collective::header::Header;
use crate::collective::operation::Operation;

/// The calls that are remembered. A loop with fewer than this in a round can be predicted.
const DEPTH: usize = 64;

/// The latest collective calls that succeeded. These are the same on every rank, so guesses are too.
#[derive(Default)]
pub(super) struct CallHistory(VecDeque<(Header, Operation)>);

impl CallHistory {
    pub(super) fn push(&mut self, header: Header, operation: Operation) {
        if self.0.len() == DEPTH {
            self.0.pop_front();
        }
        self.0.push_back((header, operation));
    }

    /// The call that came next when the latest one was last made before.
    pub(super) fn predict(&self) -> Option<(Header, Operation)> {
        let (latest, _) = self.0.back()?;
        let mut pairs = self.0.iter().zip(self.0.iter().skip(1));
        pairs.rfind(|((earlier, _), _)| earlier == latest).map(|(_, next)| *next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::operation::Pattern;

    #[test]
    fn a_loop_is_predicted_from_its_second_round() {
        let mut history = CallHistory::default();
        let guesses = [1, 2, 3, 1, 2, 3, 9, 9].map(|len| {
            let operation = Operation::of::<u8>(Pattern::AllGather, len);
            history.push(Header::new(&operation, None), operation);
            history.predict().map_or(0, |(_, next)| next.len)
        });
        assert_eq!(guesses, [0, 0, 0, 2, 3, 1, 0, 9]);
    }
}
