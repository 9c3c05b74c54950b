//! Claims messages for all who are waiting on a queue, in the order in which they asked.
//!
//! However many wait, there is one claim and one blocking command at a time, and a receiver who hangs
//! up cannot interrupt either.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::Delivery;
use super::consumer::Consumer;
use super::keys::BATCH;
use crate::fault::Fault;
use crate::redis::Backoff;

/// How often to look instead where Redis refuses to block, as it does when it is out of memory.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Request {
    pub(super) max: usize,
    pub(super) deadline: Instant,
    pub(super) reply: oneshot::Sender<Result<Vec<Delivery>, Fault>>,
}

/// What one attempt to serve the waiting found.
enum Round {
    Delivered,
    Empty {
        next_event: Option<Duration>,
        position: Vec<u8>,
    },
    /// `maximumOutstanding` deliveries are out.
    Full,
}

pub(super) async fn run(consumer: &Consumer, inbox: &mut mpsc::Receiver<Request>) {
    let mut waiting = VecDeque::new();
    let mut watcher: Option<BoxFuture<'_, ()>> = None;
    let mut backoff = Backoff::default();
    loop {
        waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
        waiting.retain(|request: &Request| !request.reply.is_closed());
        if waiting.is_empty() {
            waiting.extend(inbox.recv().await);
            continue;
        }
        let (answer, pause) = match serve(consumer, &mut waiting).await {
            Ok(Round::Delivered) => {
                backoff.reset();
                continue;
            }
            Ok(Round::Empty { next_event, position }) => {
                backoff.reset();
                watcher.get_or_insert_with(|| watch(consumer, position).boxed());
                (Ok(Vec::new()), next_event)
            }
            Ok(Round::Full) => (Ok(Vec::new()), Some(backoff.next_wait())),
            Err(fault) => (Err(fault), Some(backoff.next_wait())),
        };

        let (now, hopeless) = (Instant::now(), answer.as_ref().is_err_and(|fault| !fault.is_outage()));
        let over: VecDeque<_>;
        (over, waiting) = waiting.into_iter().partition(|request| hopeless || request.deadline <= now);
        over.into_iter().for_each(|request| _ = request.reply.send(answer.clone()));
        let Some(deadline) = waiting.iter().map(|request| request.deadline).min() else { continue };
        tokio::select! {
            request = inbox.recv() => waiting.extend(request),
            Some(()) = OptionFuture::from(watcher.as_mut()) => watcher = None,
            () = consumer.wake.notified() => {}
            () = sleep_until(pause.map_or(deadline, |pause| deadline.min(now + pause))) => {}
        }
    }
}

async fn watch(consumer: &Consumer, position: Vec<u8>) {
    if consumer.leases.wait_for_message(&position).await.is_err() {
        sleep(POLL_INTERVAL).await;
    }
}

async fn serve(consumer: &Consumer, waiting: &mut VecDeque<Request>) -> Result<Round, Fault> {
    let context = &consumer.context;
    context.require_open()?;
    let room = || context.gate.borrow().room();
    if room() == 0 && !context.is_pushed {
        consumer.recount().await?;
    }
    let wanted = waiting.iter().take(BATCH).map(|request| request.max).sum::<usize>().min(room()).min(BATCH);
    if wanted == 0 {
        return Ok(Round::Full);
    }
    let claim = consumer.claim(wanted).await?;
    if claim.deliveries.is_empty() {
        return Ok(Round::Empty { next_event: claim.next_event, position: claim.position });
    }

    let (mut admitted, mut unwanted) = (VecDeque::new(), Vec::new());
    context.gate.send_modify(|gate| {
        for delivery in claim.deliveries {
            if gate.admit(&delivery.receipt) { admitted.push_back(delivery) } else { unwanted.push(delivery) }
        }
    });
    while !admitted.is_empty()
        && let Some(request) = waiting.pop_front()
    {
        let share: Vec<_> = admitted.drain(..request.max.min(admitted.len())).collect();
        let (count, repeats) = (share.len(), share.iter().filter(|delivery| delivery.deliveries > 1).count());
        if let Err(Ok(returned)) = request.reply.send(Ok(share)) {
            unwanted.extend(returned);
        } else {
            context.metrics.deliveries.increment(count as u64);
            context.metrics.redeliveries.increment(repeats as u64);
        }
    }
    consumer.release(unwanted).await;
    Ok(Round::Delivered)
}
