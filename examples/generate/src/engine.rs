//! Continuous batching: one task runs the model, and requests join and leave between its steps.
//!
//! The task stays a step ahead of the tokens that it has read, so the device never waits for it.
//! Chunks of prompts take turns with decoding. When the cache is full, the newest sequence gives up
//! its pages and starts again later. It then gets the same tokens, and those already sent are skipped.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::Stream;
use millstream::{Error, Launch, Result};
use tokio::sync::mpsc;

use crate::{Cursor, Llama, PAGE, Sampling, metrics};

/// What to generate.
#[derive(Clone, Debug)]
pub struct Request {
    /// The tokens to continue.
    pub prompt: Vec<u32>,
    /// The most tokens to add. `None` leaves only the limit of the model's context.
    pub max_tokens: Option<usize>,
    /// How tokens are drawn.
    pub sampling: Sampling,
}

/// A request's tokens, up to and including any stop token. Dropping it ends the request.
#[derive(Debug)]
pub struct Tokens(mpsc::UnboundedReceiver<Result<u32>>);

impl Stream for Tokens {
    type Item = Result<u32>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(context)
    }
}

/// The way to the task that runs a model. That task ends once this and its requests have.
#[derive(Debug)]
pub struct Engine {
    queue: mpsc::UnboundedSender<Sequence>,
    context: usize,
    vocabulary: usize,
}

impl Engine {
    /// Spawns the task. An answer ends at any of `stop_tokens`.
    pub fn start(llama: Llama, stop_tokens: &[u32]) -> Self {
        let (queue, arrivals) = mpsc::unbounded_channel();
        let engine =
            Self { queue, context: llama.context(), vocabulary: llama.config().vocabulary };
        let scheduler = Scheduler {
            free_pages: (0..llama.options().pages() as u32).rev().collect(),
            stop_tokens: stop_tokens.to_vec(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            has_just_prefilled: false,
            llama,
        };
        tokio::spawn(scheduler.run(arrivals));
        engine
    }

    /// The most tokens in a prompt and its answer together.
    pub fn context(&self) -> usize {
        self.context
    }

    /// Queues a request. Its tokens depend on nothing else that the engine runs.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the prompt is empty or has an unknown id, or the request is too long.
    pub fn generate(&self, request: Request) -> Result<Tokens> {
        let (Request { prompt, max_tokens, sampling }, context) = (request, self.context);
        let room = context.saturating_sub(prompt.len());
        let max_tokens = max_tokens.unwrap_or(room.max(1));
        let problem = if prompt.is_empty() || max_tokens == 0 {
            "a prompt and its answer each need at least one token".to_owned()
        } else if let Some(id) = prompt.iter().find(|&&id| id as usize >= self.vocabulary) {
            format!("the prompt has the id {id}, and the model has {} tokens", self.vocabulary)
        } else if max_tokens > room {
            let length = prompt.len();
            format!(
                "a prompt of {length} tokens and {max_tokens} more don't fit the context of {context}"
            )
        } else {
            let (reply, tokens) = mpsc::unbounded_channel();
            let cursor = Cursor { slot: 0, pages: Vec::new(), position: 0, sampling };
            let sequence = Sequence { prompt: prompt.into(), max_tokens, cursor, sent: 0, reply };
            return match self.queue.send(sequence) {
                Ok(()) => Ok(Tokens(tokens)),
                Err(_) => Err(Error::other("the engine's task has ended")),
            };
        };
        Err(Error::invalid_argument(problem))
    }
}

#[derive(Debug)]
struct Sequence {
    /// Its address also tells the sequence from the next one to have its slot.
    prompt: Arc<[u32]>,
    max_tokens: usize,
    cursor: Cursor,
    /// How many tokens its client has been sent.
    sent: usize,
    reply: mpsc::UnboundedSender<Result<u32>>,
}

impl Sequence {
    /// How many of its answer's tokens the steps so far sample.
    fn sampled(&self) -> usize {
        (self.cursor.position + 1).saturating_sub(self.prompt.len())
    }

    fn is_decoding(&self) -> bool {
        (1..self.max_tokens).contains(&self.sampled())
    }
}

/// A step on the device.
struct StepInFlight {
    /// Each of its sequences' prompt and slot, and how many tokens the answer has after it.
    sequences: Vec<(Arc<[u32]>, usize, usize)>,
    sampled: Launch<Vec<u32>>,
}

struct Scheduler {
    llama: Llama,
    stop_tokens: Vec<u32>,
    waiting: VecDeque<Sequence>,
    /// The sequences that have a slot and pages, oldest first.
    running: Vec<Sequence>,
    free_pages: Vec<u32>,
    has_just_prefilled: bool,
}

impl Scheduler {
    async fn run(mut self, mut arrivals: mpsc::UnboundedReceiver<Sequence>) {
        let mut unread = None;
        loop {
            self.waiting.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            self.drop_abandoned();
            self.admit();
            metrics::record_load(self.running.len(), self.waiting.len(), self.free_pages.len());
            if self.running.is_empty() && unread.is_none() {
                let Some(sequence) = arrivals.recv().await else { return };
                self.waiting.push_back(sequence);
            } else if let Err(error) = self.advance(&mut unread).await {
                // A failure is the device's, since requests are checked, and it spoils the whole cache.
                while let Some(last) = self.running.len().checked_sub(1) {
                    drop(self.release(last).reply.send(Err(error.clone())));
                }
                unread = None;
                self.llama.recover();
            }
        }
    }

    /// Enqueues a step, and then hands out the tokens of the one before.
    async fn advance(&mut self, unread: &mut Option<StepInFlight>) -> Result<()> {
        let next = self.enqueue().await?;
        let Some(step) = std::mem::replace(unread, next) else { return Ok(()) };
        let sampled = step.sampled.await?;
        for (prompt, slot, number) in step.sequences {
            let is_due = |it: &Sequence| Arc::ptr_eq(&it.prompt, &prompt) && it.sent + 1 == number;
            let Some(index) = self.running.iter().position(is_due) else { continue };
            let sequence = &mut self.running[index];
            let token = sampled[slot];
            drop(sequence.reply.send(Ok(token)));
            sequence.sent = number;
            if number == sequence.max_tokens || self.stop_tokens.contains(&token) {
                self.release(index);
            }
        }
        Ok(())
    }

    /// Enqueues the next step, unless every running sequence has all of its steps.
    async fn enqueue(&mut self) -> Result<Option<StepInFlight>> {
        self.grow();
        let prefilling = self.running.iter().position(|sequence| sequence.sampled() == 0);
        let can_decode = self.running.iter().any(Sequence::is_decoding);
        let prefilling = prefilling.filter(|_| !(self.has_just_prefilled && can_decode));
        self.has_just_prefilled = prefilling.is_some();
        let mut members: Vec<&mut Sequence> = match prefilling {
            Some(index) => vec![&mut self.running[index]],
            None if can_decode => self.running.iter_mut().filter(|it| it.is_decoding()).collect(),
            None => return Ok(None),
        };
        if self.has_just_prefilled {
            let Sequence { prompt, cursor, .. } = &mut *members[0];
            let start = cursor.position;
            self.llama.prefill(cursor, &prompt[start..]).await?;
            metrics::record_prefill(cursor.position - start);
        } else {
            self.llama.decode(members.iter_mut().map(|it| &mut it.cursor).collect()).await?;
            metrics::record_decode(members.len());
        }
        let entry = |it: &mut Sequence| (Arc::clone(&it.prompt), it.cursor.slot, it.sampled());
        let sequences = members.into_iter().map(entry).collect();
        Ok(Some(StepInFlight { sequences, sampled: self.llama.sampled() }))
    }

    fn drop_abandoned(&mut self) {
        let before = self.waiting.len() + self.running.len();
        self.waiting.retain(|sequence| !sequence.reply.is_closed());
        while let Some(index) = self.running.iter().position(|it| it.reply.is_closed()) {
            self.release(index);
        }
        metrics::record_abandoned(before - self.waiting.len() - self.running.len());
    }

    /// Starts waiting sequences, in order, while each running one would still have a page to grow by.
    fn admit(&mut self) {
        while let Some(next) = self.waiting.front() {
            let pages = (next.prompt.len() + next.sent).div_ceil(PAGE);
            let is_free = |&slot: &usize| self.running.iter().all(|it| it.cursor.slot != slot);
            let slot = (0..self.llama.options().max_batch).find(is_free);
            let has_room = pages + self.running.len() <= self.free_pages.len();
            let Some(slot) = slot.filter(|_| has_room) else { return };
            let Some(mut sequence) = self.waiting.pop_front() else { return };
            let pages = self.free_pages.split_off(self.free_pages.len() - pages);
            sequence.cursor = Cursor { slot, pages, position: 0, ..sequence.cursor };
            self.running.push(sequence);
        }
    }

    /// Gives a page to each decoding sequence that has filled its own, at the newest ones' cost.
    fn grow(&mut self) {
        let is_full =
            |it: &Sequence| it.is_decoding() && it.cursor.position == it.cursor.pages.len() * PAGE;
        while let Some(index) = self.running.iter().position(is_full) {
            if let Some(page) = self.free_pages.pop() {
                self.running[index].cursor.pages.push(page);
            } else {
                let newest = self.release(self.running.len() - 1);
                self.waiting.push_front(newest);
                metrics::record_preemption();
            }
        }
    }

    /// Frees a running sequence's slot and pages. The stream's order keeps their next owner's steps
    /// behind any that still use them.
    fn release(&mut self, index: usize) -> Sequence {
        let mut sequence = self.running.remove(index);
        self.free_pages.append(&mut sequence.cursor.pages);
        sequence
    }
}
