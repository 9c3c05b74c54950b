//! Reliable queues on lists and streams.
//!
//! All that must survive a gateway is in Redis, and changes only in the scripts of `lua/`. So any
//! number of gateways can serve one queue, and any of them can die at any point.

mod consumer;
mod context;
mod dispatcher;
mod gate;
mod handler;
mod intake;
mod keys;
mod leases;
mod push;
mod scripts;
mod servers;
mod service;
mod settlement;
mod submission;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::consumer::Consumer;
use self::context::{Context, ServiceContext};
use self::gate::{Gate, Mode};
pub use self::handler::{Delivery, Handler, Outcome};
use self::intake::Intake;
pub(crate) use self::intake::Submitted;
pub(crate) use self::keys::BATCH;
use self::keys::KeySet;
use self::leases::Leases;
use self::push::{Pusher, WebhookHandler};
pub(crate) use self::service::{Handlers, QueueService};
pub(crate) use self::settlement::{Settled, Settlement};
use self::submission::Marked;
pub(crate) use self::submission::Submission;
pub(crate) use self::survey::QueueStatus;
use crate::config::{ConfigError, QueueConfig, Sink};
use crate::fault::{Cause, Fault};
use crate::records::Record;
use crate::telemetry::queue::QueueMetrics;
use crate::webhook::Webhook;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum QueueCommand {
    /// Take and deliver messages
    Enable,
    /// Take and deliver none. What is out can still be settled
    Disable,
    /// As disable, with the state `quiescing` until all that is out is settled
    Quiesce,
    /// Move the failed messages back into the queue
    Redrive,
}

pub(crate) struct Queue {
    context: Arc<Context>,
    consumer: Option<Consumer>,
    intake: Option<Intake>,
    pusher: Option<Pusher>,
    to_stream: bool,
    /// What the latest upkeep met.
    problem: Mutex<Option<Fault>>,
}

impl Queue {
    fn new(
        service: &Arc<ServiceContext>,
        config: &QueueConfig,
        mode: Mode,
        consumer_name: &str,
        handler: Option<Arc<dyn Handler>>,
    ) -> Result<Self, ConfigError> {
        let pusher = pusher(config, handler)?;
        let context = Arc::new(Context {
            service: service.clone(),
            name: config.name.clone(),
            is_pushed: pusher.is_some(),
            gate: watch::Sender::new(Gate::new(mode, config.maximum_outstanding)),
            metrics: QueueMetrics::new(&service.name, &config.name),
            warnings: Default::default(),
        });
        let leases = |source| Leases::new(service.router.clone(), config, source, consumer_name);
        Ok(Self {
            consumer: config.source.as_ref().map(|source| Consumer::new(context.clone(), leases(source))),
            intake: config.sink.as_ref().map(|sink| Intake::new(context.clone(), KeySet::of_sink(config, sink))),
            context,
            pusher,
            to_stream: matches!(config.sink, Some(Sink::Stream { .. })),
            problem: Mutex::default(),
        })
    }

    pub(crate) async fn submit(&self, submission: Submission<'_>, caller: &str) -> Result<Submitted, Fault> {
        let (queue, size) = (Some(self.context.name.as_str()), submission.body.len());
        let record = Record { queue, command: "submit", caller, size, ..Record::default() };
        let mut operation = self.context.service.recorder.begin(record);
        let submit = async {
            let intake = self.intake.as_ref().ok_or_else(|| self.lacks("has no sinkList, so it takes no messages"))?;
            self.context.require_open()?;
            intake.submit(Marked::new(&submission, self.to_stream, caller)?).await
        };
        let result = submit.await;
        operation.record.outcome = result.as_ref().map_or_else(|fault| fault.cause.code(), |it| it.name());
        result
    }

    pub(crate) async fn receive(&self, max: usize, wait: Duration, caller: &str) -> Result<Vec<Delivery>, Fault> {
        self.pulled()?.receive(max, wait, caller).await
    }

    pub(crate) async fn settle(&self, settlements: &[Settlement], caller: &str) -> Result<Vec<Settled>, Fault> {
        self.consumer()?.settle(settlements, caller, true).await
    }

    /// Returns how many messages a redrive moved.
    pub(crate) async fn command(&self, command: QueueCommand, caller: &str) -> Result<Option<u64>, Fault> {
        let started = Instant::now();
        let set_mode = |mode| {
            self.set_mode(mode);
            Ok(None)
        };
        let (command, result) = match command {
            QueueCommand::Enable => ("enable", set_mode(Mode::Enabled)),
            QueueCommand::Disable => ("disable", set_mode(Mode::Disabled)),
            QueueCommand::Quiesce => ("quiesce", set_mode(Mode::Quiescing)),
            QueueCommand::Redrive => ("redrive", self.redrive().await.map(Some)),
        };
        let outcome = result.as_ref().map_or_else(|fault| fault.cause.code(), |_| "ok");
        self.context.record(started, Record { command, caller, outcome, ..Record::default() });
        result
    }

    fn set_mode(&self, mode: Mode) {
        self.context.gate.send_modify(|gate| gate.set_mode(mode));
        self.consumer.iter().for_each(|consumer| consumer.wake.notify_one());
    }

    /// Moves only as many as have failed so far, or messages that fail at once would keep it going.
    async fn redrive(&self) -> Result<u64, Fault> {
        let leases = Some(&self.consumer()?.leases).filter(|leases| leases.keeps_failures());
        let leases = leases.ok_or_else(|| self.lacks("has no errorList or errorStream to redrive from"))?;
        let (failed, mut moved) = (self.survey().await?.failed, 0);
        while moved < failed {
            match leases.redrive(failed - moved, Instant::now() + self.context.service.patience).await? {
                0 => break,
                count => moved += count,
            }
        }
        Ok(moved)
    }

    fn consumer(&self) -> Result<&Consumer, Fault> {
        self.consumer.as_ref().ok_or_else(|| self.lacks("has no sourceList or group, so it delivers no messages"))
    }

    fn pulled(&self) -> Result<&Consumer, Fault> {
        match &self.pusher {
            Some(pusher) => Err(self.lacks(&format!("delivers to its {}", pusher.caller))),
            None => self.consumer(),
        }
    }

    fn lacks(&self, why: &str) -> Fault {
        Cause::Conflict.because(format!("queue {} {why}", self.context.name))
    }

    /// Never returns.
    async fn run(&self) {
        let consumer = self.consumer.as_ref();
        tokio::join!(
            OptionFuture::from(consumer.map(Consumer::dispatch)),
            OptionFuture::from(self.intake.as_ref().map(Intake::run)),
            OptionFuture::from(self.pusher.as_ref().zip(consumer).map(|(pusher, consumer)| pusher.run(consumer))),
            self.keep_up(),
        );
    }

    async fn keep_up(&self) {
        loop {
            let is_idle = self.context.gate.borrow().is_idle();
            let upkeep = async {
                OptionFuture::from(self.consumer.as_ref().filter(|_| !is_idle).map(Consumer::sweep))
                    .await
                    .transpose()?;
                self.survey().await.map(drop)
            };
            let problem = upkeep.await.err();
            *self.problem.lock() = problem;
            self.context.metrics.buffered_bytes.set(self.buffered().1 as f64);
            sleep(UPKEEP_INTERVAL).await;
        }
    }

    /// Resolves once none of this gateway's deliveries is out.
    async fn settled(&self) {
        let mut gate = self.context.gate.subscribe();
        _ = gate.wait_for(|gate| gate.receipts().is_empty()).await;
    }

    fn buffered(&self) -> (usize, usize) {
        self.intake.as_ref().map_or((0, 0), Intake::buffered)
    }
}

fn pusher(config: &QueueConfig, handler: Option<Arc<dyn Handler>>) -> Result<Option<Pusher>, ConfigError> {
    let node = config.node.section("webhook");
    let (handler, caller): (Arc<dyn Handler>, _) = match handler {
        Some(_) if node.is_set() => return Err(node.error("the program has a handler for this queue; keep one")),
        Some(_) if config.source.is_none() => {
            return Err(config
                .node
                .error("the program has a handler for this queue, which needs a sourceList or a group"));
        }
        Some(handler) => (handler, "handler"),
        None if node.is_set() => {
            let (webhook, queue) = (Webhook::read(&node)?, config.name.clone());
            (Arc::new(WebhookHandler { webhook, queue, warnings: Default::default() }), "webhook")
        }
        None => return Ok(None),
    };
    Ok(Some(Pusher { handler, caller, time_limit: config.ack_timeout }))
}
