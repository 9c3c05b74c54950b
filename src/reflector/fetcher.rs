//! Reads one primary's dirty keys in pipelined batches.
//!
//! A new key is measured first; a known one takes a single round trip. Each read is bounded, so a key
//! that has outgrown its record costs little before it is passed to the pager.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout, timeout_at};

use super::CHECK_INTERVAL;
use super::books::{Books, Outcome};
use super::convert::Converter;
use super::dirty::Claim;
use super::guess::Guesser;
use super::job::{Job, Step, UNKNOWN_SIZE, estimated_cost, fits, is_cut, questions, send_read};
use super::ledger::Shape;
use super::reader::{Halt, Reader, is_length_only, is_publishable};
use super::routes::ShardId;
use super::shared::Shared;
use super::verdict::{Learned, verdict};
use crate::config::{ReflectorConfig, Rule};
use crate::redis::{Item, RedisError};
use crate::value::{Kind, SkipReason, Value};

/// The replies to one batch, which Redis has to buffer.
const BATCH_BYTES: usize = 2 << 20;
/// One batch is on the wire while the other is converted.
const BATCHES_IN_FLIGHT: usize = 2;
/// How often one claim may find that the key has changed type.
const MAX_RETYPES: u8 = 3;

/// What a reply leads to.
enum Next {
    Step(Step),
    Page,
    Done(Value),
}

struct Batch {
    jobs: Vec<Job>,
    sent: Instant,
}

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    shard: ShardId,
    reader: Reader,
    converter: Converter,
    guesser: Guesser,
    pager: UnboundedSender<Claim>,
    /// Claimed keys whose next step has not been sent.
    ready: VecDeque<Job>,
    finished: Vec<(Claim, Outcome)>,
}

impl Fetcher {
    pub(super) fn new(shared: Arc<Shared>, shard: ShardId, reader: Reader, pager: UnboundedSender<Claim>) -> Self {
        let converter = Converter::new(shared.config.max_value_bytes);
        Self {
            shared,
            shard,
            reader,
            converter,
            guesser: Guesser::default(),
            pager,
            ready: VecDeque::new(),
            finished: Vec::new(),
        }
    }

    pub(super) async fn run(mut self) -> Result<Infallible, RedisError> {
        let shared = self.shared.clone();
        let mut in_flight = VecDeque::new();
        loop {
            if in_flight.is_empty() && self.ready.is_empty() {
                let work = shared.wait(&shared.fetchers, |books| self.exchange(books).then_some(()));
                if timeout(CHECK_INTERVAL, work).await.is_err() {
                    self.reader.ping().await?;
                }
            } else {
                shared.update(|books| self.exchange(books));
            }
            if in_flight.len() < BATCHES_IN_FLIGHT && !self.ready.is_empty() {
                in_flight.push_back(self.send(&shared.config).await?);
            } else if let Some(batch) = in_flight.pop_front() {
                let (sent, limit) = (batch.sent, shared.config.batch_timeout);
                let received = timeout_at(sent + limit, self.receive(&shared, batch.jobs)).await;
                shared.note_batch(sent.elapsed(), received.unwrap_or(Err(RedisError::Timeout(limit))))?;
            }
        }
    }

    /// Hands in what is finished and claims more. Returns whether there is anything to send.
    fn exchange(&mut self, books: &mut Books) -> bool {
        let (config, now) = (&self.shared.config, self.shared.now());
        self.shared.metrics.read_keys.increment(self.finished.len() as u64);
        for (claim, outcome) in self.finished.drain(..) {
            books.settle(self.shard, claim, outcome, now);
        }
        books.claim(self.shard, config.batch_size.saturating_sub(self.ready.len()), |claim, shape| match shape {
            Some(shape) if !fits(config, shape) => _ = self.pager.send(claim),
            _ => self.ready.push_back(Job::new(claim, shape, self.guesser.guess(), config)),
        });
        !self.ready.is_empty()
    }

    async fn send(&mut self, config: &ReflectorConfig) -> Result<Batch, RedisError> {
        let (mut jobs, mut bytes) = (Vec::with_capacity(self.ready.len().min(config.batch_size)), 0);
        while jobs.len() < config.batch_size
            && bytes < BATCH_BYTES
            && let Some(job) = self.ready.pop_front()
        {
            let rule = config.rule_for(&job.claim.key);
            self.reader.ask(&job.claim, questions(&job, rule));
            bytes += job.claim.key.len();
            match job.step {
                Step::Measure(_) | Step::Skip(_) => {}
                Step::ReadEmptyString => self.reader.send(&job.claim, &[b"GET", &job.claim.key]),
                Step::Read(shape) => {
                    bytes += shape.size as usize;
                    send_read(&mut self.reader, &job.claim, shape, rule);
                }
            }
            jobs.push(job);
        }
        let sent = Instant::now();
        self.reader.flush().await?;
        Ok(Batch { jobs, sent })
    }

    async fn receive(&mut self, shared: &Shared, jobs: Vec<Job>) -> Result<(), RedisError> {
        let mut unsettled_bytes = 0;
        for mut job in jobs {
            let rule = shared.config.rule_for(&job.claim.key);
            let mut learned = Learned::default();
            let next = self.take_replies(&job, rule, &mut learned).await;
            if job.guessed && matches!(next, Ok(Next::Page) | Err(Halt::Retyped)) {
                job.guessed = false;
                self.guesser.miss();
            }
            let result = match next {
                Ok(Next::Step(step)) => {
                    self.ready.push_back(Job { step, ..job });
                    continue;
                }
                Ok(Next::Page) => {
                    let _ = self.pager.send(job.claim);
                    continue;
                }
                Err(Halt::Retyped) if job.retypes < MAX_RETYPES => {
                    (job.step, job.retypes) = (Step::Measure(None), job.retypes + 1);
                    self.ready.push_back(job);
                    continue;
                }
                Ok(Next::Done(value)) => Ok(value),
                Err(halt) => Err(halt),
            };
            let outcome = verdict(shared, &job.claim, rule, result, learned)?;
            self.finished.push((job.claim, outcome));
            // The budget went by estimates, and every key of the batch may have grown since.
            unsettled_bytes += learned.size as usize;
            if unsettled_bytes > 2 * BATCH_BYTES {
                shared.update(|books| self.exchange(books));
                unsettled_bytes = 0;
            }
        }
        Ok(())
    }

    /// Takes all the replies to one job, whatever they say.
    async fn take_replies(&mut self, job: &Job, rule: &Rule, learned: &mut Learned) -> Result<Next, Halt> {
        let asked = questions(job, rule);
        let facts = match self.reader.facts(&job.claim, asked).await {
            Err(Halt::Fatal(error)) => return Err(Halt::Fatal(error)),
            facts => facts,
        };
        let shape = match job.step {
            Step::Measure(guess) => {
                let facts = facts?;
                let Some(kind) = facts.kind.or(guess).filter(|kind| is_publishable(*kind, rule)) else {
                    return Ok(Next::Step(Step::Skip(facts.kind)));
                };
                let measured = facts.memory.map_or(UNKNOWN_SIZE, |bytes| bytes.try_into().unwrap_or(u32::MAX));
                let shape = Shape { kind, size: if is_length_only(kind, rule) { 0 } else { measured } };
                self.guesser.observe(shape);
                return Ok(if fits(&self.shared.config, shape) { Next::Step(Step::Read(shape)) } else { Next::Page });
            }
            Step::Skip(kind) => {
                (learned.kind, learned.ttl) = (kind, facts?.ttl);
                return Err(Halt::Skip(SkipReason::Unsupported));
            }
            Step::Read(shape) => shape,
            Step::ReadEmptyString => Shape { kind: Kind::String, size: 0 },
        };
        let kind = *learned.kind.insert(shape.kind);
        let reply = match is_length_only(kind, rule) {
            true => None,
            false => match self.reader.answer(&job.claim).await {
                Err(Halt::Fatal(error)) => return Err(Halt::Fatal(error)),
                reply => Some(reply),
            },
        };
        let facts = facts?;
        learned.ttl = facts.ttl;
        if asked.kind && facts.kind != Some(kind) {
            return Err(Halt::Retyped);
        }
        let Some(reply) = reply.transpose()? else {
            return Ok(Next::Done(Value::length_only(kind, facts.length.unwrap_or(0))));
        };
        match (reply.peek(), job.step) {
            (Some(Item::Text([])), Step::Read(_)) if kind == Kind::String => {
                return Ok(Next::Step(Step::ReadEmptyString));
            }
            (Some(Item::Array(0)), _) if !matches!(kind, Kind::Stream | Kind::TimeSeries) => return Err(Halt::Gone),
            (_, Step::Read(_)) if is_cut(reply, shape, rule) => return Ok(Next::Page),
            _ => {}
        }
        learned.size = reply.wire_size() as u32;
        learned.cost = estimated_cost(reply);
        self.converter.convert(kind, rule, &[reply], facts.length).map(Next::Done)
    }
}
