//! What one client has yet to be sent: the newest event of each topic, in order of arrival.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::event::{Content, Event};
use crate::state::State;

/// What a client may fall behind by, counting each topic once.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// Why the hub ends a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Closed {
    TooSlow,
    ShuttingDown,
}

/// What an event replaces when both are waiting.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Topic(Arc<str>),
    /// A state replaces only itself, so that even a short `stale` is seen.
    Status(Arc<str>, State),
}

#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    pub(super) ready: Notify,
}

#[derive(Default)]
struct Queue {
    events: LinkedHashMap<Subject, Arc<Event>>,
    bytes: usize,
    /// The number of the last event pushed, since several subscriptions may match one event.
    last_pushed: u64,
    overflowed: bool,
}

impl Outbox {
    /// Returns whether the client must be woken through `ready`.
    pub(super) fn push(&self, event: &Arc<Event>, number: u64) -> bool {
        let queue = &mut *self.queue.lock();
        if queue.overflowed || std::mem::replace(&mut queue.last_pushed, number) == number {
            return false;
        }
        let was_empty = queue.events.is_empty();
        // A topic keeps its place, or one that changes often would never reach the front. A state
        // goes to the back, because it speaks of all that came before it.
        let replaced = match &event.content {
            Content::Change { topic, .. } => queue.events.replace(Subject::Topic(topic.clone()), event.clone()),
            Content::Status { service, state } => {
                queue.events.insert(Subject::Status(service.clone(), *state), event.clone())
            }
            Content::Reply(_) => return false,
        };
        queue.bytes = queue.bytes + event.weight() - replaced.map_or(0, |old| old.weight());
        // One value of any size may wait: the limit is for clients that are slow, not for large values.
        if queue.bytes - event.weight() > MAX_BACKLOG_BYTES {
            *queue = Queue { overflowed: true, ..Queue::default() };
            return true;
        }
        was_empty
    }

    /// Moves events to `taken`, oldest first, until they weigh `budget` bytes.
    pub(super) fn take(&self, mut budget: usize, taken: &mut impl Extend<Arc<Event>>) -> Result<(), Closed> {
        let queue = &mut *self.queue.lock();
        while budget > 0
            && let Some((_, event)) = queue.events.pop_front()
        {
            queue.bytes -= event.weight();
            budget = budget.saturating_sub(event.weight());
            taken.extend([event]);
        }
        if queue.events.is_empty() && queue.events.capacity() > 256 {
            queue.events = LinkedHashMap::new();
        }
        if queue.overflowed { Err(Closed::TooSlow) } else { Ok(()) }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.queue.lock().overflowed
    }

    /// Resolves once the client has fallen too far behind, even while it is not reading.
    pub(super) async fn overflow(&self) {
        while !self.has_overflowed() {
            self.ready.notified().await;
        }
    }
}
