//! What the parts of one queue have in common.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::gate::{Gate, Mode};
use crate::fault::{Cause, Fault};
use crate::records::{Record, Recorder};
use crate::redis::Router;
use crate::telemetry::Throttle;
use crate::telemetry::queue::QueueMetrics;

/// What the queues of one service have in common.
pub(super) struct ServiceContext {
    pub(super) name: String,
    pub(super) router: Arc<Router>,
    pub(super) recorder: Arc<Recorder>,
    /// How long a caller waits for a Redis that is away.
    pub(super) patience: Duration,
    /// A permit for each byte that may be buffered, under the `buffer` strategy.
    pub(super) buffer: Option<Arc<Semaphore>>,
    pub(super) stopping: CancellationToken,
}

pub(super) struct Context {
    pub(super) service: Arc<ServiceContext>,
    pub(super) name: String,
    /// A webhook or a handler gets the messages, so none is settled elsewhere.
    pub(super) is_pushed: bool,
    pub(super) gate: watch::Sender<Gate>,
    pub(super) metrics: QueueMetrics,
    pub(super) warnings: Throttle,
}

impl Context {
    pub(super) fn require_open(&self) -> Result<(), Fault> {
        match self.gate.borrow().mode() {
            Mode::Enabled => Ok(()),
            Mode::Quiescing => Err(Cause::Conflict.because(format!("queue {} is quiescing", self.name))),
            Mode::Disabled => Err(Cause::Conflict.because(format!("queue {} is disabled", self.name))),
        }
    }

    pub(super) fn record(&self, started: Instant, record: Record<'_>) {
        self.service.recorder.record(started, Record { queue: Some(&self.name), ..record });
    }
}
