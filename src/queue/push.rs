//! Feeds a queue's messages to a [`Handler`], of which a webhook is one.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::consumer::Consumer;
use super::context::Context;
use super::keys::BATCH;
use super::settlement::{Settled, Settlement};
use super::{Delivery, Handler, Mode, Outcome};
use crate::telemetry::Throttle;
use crate::webhook::Webhook;

const WAIT: Duration = Duration::from_secs(3600);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);

pub(super) struct Pusher {
    pub(super) handler: Arc<dyn Handler>,
    /// What event data records call it.
    pub(super) caller: &'static str,
    pub(super) time_limit: Duration,
}

impl Pusher {
    pub(super) async fn run(&self, consumer: &Consumer) {
        let (finished, results) = mpsc::channel(BATCH);
        tokio::join!(self.deliver(consumer, finished), self.settle(consumer, results));
    }

    async fn deliver(&self, consumer: &Consumer, finished: mpsc::Sender<Settlement>) {
        let (context, mut calls) = (&consumer.context, JoinSet::new());
        while !context.service.stopping.is_cancelled() {
            while calls.try_join_next().is_some() {}
            _ = context.gate.subscribe().wait_for(|gate| gate.mode() == Mode::Enabled).await;
            // The queue's upkeep meets the same fault, and reports it.
            let Ok(deliveries) = consumer.receive(BATCH, WAIT, self.caller).await else {
                sleep(PAUSE_AFTER_FAULT).await;
                continue;
            };
            for delivery in deliveries {
                let call = call(self.handler.clone(), delivery, self.time_limit, context.clone());
                let finished = finished.clone();
                calls.spawn(async move { finished.send(call.await).await });
            }
        }
        calls.join_all().await;
    }

    async fn settle(&self, consumer: &Consumer, mut results: mpsc::Receiver<Settlement>) {
        let mut batch = Vec::new();
        while results.recv_many(&mut batch, BATCH).await > 0 {
            let problem = match consumer.settle(&batch, self.caller, false).await {
                Err(fault) => Some(fault.message),
                Ok(statuses) => statuses.into_iter().find_map(|status| match status {
                    Settled::Failed { message } => Some(message),
                    _ => None,
                }),
            };
            if let Some(problem) = problem.filter(|_| consumer.context.warnings.allows()) {
                warn!(queue = consumer.context.name, "cannot settle, so messages will come again: {problem}");
            }
            batch.clear();
        }
    }
}

async fn call(handler: Arc<dyn Handler>, delivery: Delivery, limit: Duration, context: Arc<Context>) -> Settlement {
    let outcome = match timeout(limit, AssertUnwindSafe(async { handler.handle(&delivery).await }).catch_unwind()).await
    {
        Ok(Ok(outcome)) => outcome,
        failure => {
            if context.warnings.allows() {
                let why = if failure.is_ok() { "panicked" } else { "took longer than ackTimeoutSeconds" };
                warn!(queue = context.name, id = delivery.id, "the handler {why}");
            }
            Outcome::Retry
        }
    };
    Settlement { receipt: delivery.receipt, outcome: outcome.into() }
}

pub(super) struct WebhookHandler {
    pub(super) webhook: Webhook,
    pub(super) queue: String,
    pub(super) warnings: Throttle,
}

#[async_trait]
impl Handler for WebhookHandler {
    async fn handle(&self, delivery: &Delivery) -> Outcome {
        let headers = [
            (CONTENT_TYPE, if delivery.has_fields { "application/json" } else { "application/octet-stream" }),
            (HeaderName::from_static("redflect-queue"), &self.queue),
            (HeaderName::from_static("redflect-message-id"), &delivery.id),
            (HeaderName::from_static("redflect-deliveries"), &delivery.deliveries.to_string()),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?)));
        let (outcome, problem) = match self.webhook.post(HeaderMap::from_iter(headers), delivery.body.clone()).await {
            Ok(status) if status.is_success() => return Outcome::Success,
            Ok(status) => {
                let passing = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
                let outcome = if status.is_client_error() && !passing { Outcome::Error } else { Outcome::Retry };
                (outcome, format!("{} answered {status}", self.webhook.origin()))
            }
            Err(failure) => (Outcome::Retry, failure.text),
        };
        if self.warnings.allows() {
            warn!(queue = self.queue, id = delivery.id, ?outcome, "{problem}");
        }
        outcome
    }
}
