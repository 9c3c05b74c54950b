//! The consuming side of a queue on one gateway: receiving, settling, and keeping count.

use std::sync::Arc;
use std::time::Duration;

use metrics::Counter;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::time::Instant;
use tracing::warn;

use super::Delivery;
use super::context::Context;
use super::dispatcher::{self, Request};
use super::keys::BATCH;
use super::leases::{Claim, Leases};
use super::settlement::{Settled, Settlement, Verdict};
use crate::fault::{Cause, Fault};
use crate::records::Record;
use crate::telemetry::queue::queue_outcomes;

/// Receivers past this wait their turn to ask.
const MAX_NEW_REQUESTS: usize = 1024;
/// How many pages of other consumers' pending entries one sweep looks at.
const ADOPTION_PAGES: usize = 10;

pub(super) struct Consumer {
    pub(super) context: Arc<Context>,
    pub(super) leases: Leases,
    /// Tells the dispatcher that another claim may find something.
    pub(super) wake: Notify,
    requests: mpsc::Sender<Request>,
    inbox: Mutex<mpsc::Receiver<Request>>,
    adoption: Mutex<Adoption>,
    outcomes: [Counter; 5],
}

#[derive(Default)]
struct Adoption {
    /// This consumer's entries from before a restart are scheduled.
    has_own: bool,
    page: Option<Vec<u8>>,
}

impl Consumer {
    pub(super) fn new(context: Arc<Context>, leases: Leases) -> Self {
        let (requests, inbox) = mpsc::channel(MAX_NEW_REQUESTS);
        let outcomes = Verdict::ALL.map(|verdict| queue_outcomes(&context.service.name, &context.name, verdict.name()));
        let (wake, adoption) = Default::default();
        Self { context, leases, wake, requests, inbox: Mutex::new(inbox), adoption, outcomes }
    }

    pub(super) async fn dispatch(&self) {
        dispatcher::run(self, &mut *self.inbox.lock().await).await;
    }

    /// Waits until there is a message, `wait` has passed, or the gateway begins to stop.
    pub(super) async fn receive(&self, max: usize, wait: Duration, caller: &str) -> Result<Vec<Delivery>, Fault> {
        let (started, (reply, mut answer)) = (Instant::now(), oneshot::channel());
        let asked = async {
            self.context.require_open()?;
            _ = self.requests.send(Request { max, deadline: started + wait, reply }).await;
            (&mut answer).await.unwrap_or(Ok(Vec::new()))
        };
        let stopping = &self.context.service.stopping;
        let result = if stopping.is_cancelled() {
            Err(Cause::Unavailable.because("the service is stopping"))
        } else if let Some(result) = stopping.run_until_cancelled(asked).await {
            result
        } else {
            answer.close();
            answer.try_recv().unwrap_or(Ok(Vec::new()))
        };
        let record = |outcome, id, size| {
            self.context.record(started, Record { command: "receive", caller, outcome, id, size, ..Record::default() });
        };
        match &result {
            Err(fault) => record(fault.cause.code(), None, 0),
            Ok(deliveries) if deliveries.is_empty() => record("empty", None, 0),
            Ok(deliveries) => deliveries.iter().for_each(|it| record("delivered", Some(it.id()), it.body.len())),
        }
        result
    }

    /// With `confirmed`, the answer waits for `minReplicas`. An `Err` means that nothing is known to be
    /// settled.
    pub(super) async fn settle(
        &self,
        settlements: &[Settlement],
        caller: &str,
        confirmed: bool,
    ) -> Result<Vec<Settled>, Fault> {
        let started = Instant::now();
        let mut statuses = Vec::with_capacity(settlements.len());
        let mut failure = None;
        for batch in settlements.chunks(BATCH) {
            match self.settle_batch(batch, started + self.context.service.patience, confirmed).await {
                Ok(settled) => statuses.extend(settled),
                Err(fault) => {
                    failure = Some(fault);
                    break;
                }
            }
        }
        for (index, Settlement { receipt, outcome }) in settlements.iter().enumerate() {
            let outcome = match statuses.get(index) {
                Some(Settled::Done) => {
                    self.outcomes[*outcome as usize].increment(1);
                    outcome.name()
                }
                Some(Settled::Expired) => "expired",
                Some(Settled::Unknown) => "unknown",
                Some(Settled::Failed { .. }) => "failed",
                None => failure.as_ref().map_or("failed", |fault| fault.cause.code()),
            };
            // A receipt that Redis does not know is the caller's own text, which could be anything.
            let id = receipt
                .rsplit_once('.')
                .map(|(id, _)| id)
                .filter(|_| statuses.get(index).is_some_and(|status| *status != Settled::Unknown));
            self.context.record(started, Record { command: "settle", caller, outcome, id, ..Record::default() });
        }
        match failure {
            Some(fault) if statuses.is_empty() => return Err(fault),
            Some(Fault { message, .. }) => statuses.resize(settlements.len(), Settled::Failed { message }),
            None => {}
        }
        Ok(statuses)
    }

    async fn settle_batch(
        &self,
        batch: &[Settlement],
        deadline: Instant,
        confirmed: bool,
    ) -> Result<Vec<Settled>, Fault> {
        let (statuses, dead_letters) = self.leases.settle(batch, deadline, confirmed).await?;
        self.note_dead_letters(dead_letters);
        let ended = batch.iter().zip(&statuses).filter(|(settlement, status)| match status {
            Settled::Done => settlement.outcome != Verdict::Extend,
            Settled::Expired | Settled::Unknown => true,
            Settled::Failed { .. } => false,
        });
        self.end(ended.map(|(settlement, _)| &settlement.receipt));
        if batch.iter().any(|settlement| matches!(settlement.outcome, Verdict::Retry | Verdict::Release)) {
            self.wake.notify_one();
        }
        Ok(statuses)
    }

    /// Gives back what was claimed for somebody who has gone. If that fails, the leases run out.
    pub(super) async fn release(&self, deliveries: Vec<Delivery>) {
        let release = |delivery: Delivery| Settlement { receipt: delivery.receipt, outcome: Verdict::Release };
        let settlements: Vec<_> = deliveries.into_iter().map(release).collect();
        if !settlements.is_empty() && self.settle_batch(&settlements, Instant::now(), false).await.is_err() {
            self.end(settlements.iter().map(|settlement| &settlement.receipt));
        }
    }

    pub(super) async fn claim(&self, count: usize) -> Result<Claim, Fault> {
        if self.leases.is_stream() {
            self.adopt_own().await?;
        }
        let claim = self.leases.claim(count).await?;
        self.note_dead_letters(claim.dead_letters);
        Ok(claim)
    }

    /// Stops counting the deliveries that ran out, or that another gateway settled.
    pub(super) async fn recount(&self) -> Result<(), Fault> {
        let receipts = self.context.gate.borrow().receipts().iter().cloned().collect();
        self.end(self.leases.ended(receipts).await?.iter());
        Ok(())
    }

    /// Does what must happen whether or not anybody is receiving.
    pub(super) async fn sweep(&self) -> Result<(), Fault> {
        if self.leases.is_stream() {
            self.adopt_own().await?;
            let mut adoption = self.adoption.lock().await;
            for _ in 0..ADOPTION_PAGES {
                if !self.adopt_page(&mut adoption, false).await? {
                    break;
                }
            }
        }
        // The dispatcher knows nothing of what other gateways have leased or put off.
        if self.claim(0).await?.next_event.is_some() {
            self.wake.notify_one();
        }
        self.recount().await
    }

    async fn adopt_own(&self) -> Result<(), Fault> {
        let mut adoption = self.adoption.lock().await;
        while !adoption.has_own {
            adoption.has_own = !self.adopt_page(&mut adoption, true).await?;
        }
        Ok(())
    }

    /// Returns whether there is another page.
    async fn adopt_page(&self, adoption: &mut Adoption, own: bool) -> Result<bool, Fault> {
        let found = self.leases.adopt(own, adoption.page.as_deref()).await?;
        self.note_dead_letters(found.dead_letters);
        adoption.page = found.next_page;
        Ok(adoption.page.is_some())
    }

    fn end<'a>(&self, receipts: impl Iterator<Item = &'a String>) {
        self.context.gate.send_modify(|gate| {
            let was_full = gate.room() == 0;
            receipts.for_each(|receipt| gate.end(receipt));
            if was_full && gate.room() > 0 {
                self.wake.notify_one();
            }
        });
    }

    fn note_dead_letters(&self, count: u64) {
        self.context.metrics.dead_letters.increment(count);
        if count > 0 && self.context.warnings.allows() {
            warn!(
                queue = self.context.name,
                count, "messages are past maxDeliveries, and have been set aside as failed"
            );
        }
    }
}
