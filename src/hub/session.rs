//! One client's subscriptions and the order of what it is sent, whatever the transport.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde_json::json;

use super::event::{Content, Event};
use super::outbox::{Closed, Outbox};
use super::{Hub, Walk};
use crate::selector::Selector;

/// A frame is closed once it has this many bytes.
const FRAME_BYTES: usize = 64 << 10;
const MAX_SELECTORS: usize = 1024;
/// Long enough for the topic of the longest key that a person would type.
const MAX_SELECTOR_BYTES: usize = 4096;
const MAX_ID_BYTES: usize = 256;

/// How messages are packed for a transport.
#[derive(Clone, Copy)]
pub(crate) enum Framing {
    JsonArray,
    ServerSentEvents,
}

/// Why a client's request is not carried out.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) code: &'static str,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

pub(crate) fn parse_selectors(texts: &[String]) -> Result<Arc<[Selector]>, Refusal> {
    if texts.is_empty() {
        return Err(Refusal::new("bad-selector", "`select` must name at least one selector, such as redis/**"));
    }
    if texts.len() > MAX_SELECTORS || texts.iter().any(|text| text.len() > MAX_SELECTOR_BYTES) {
        let limits = format!("the limits are {MAX_SELECTORS} selectors, of {MAX_SELECTOR_BYTES} bytes each");
        return Err(Refusal::new("limit", limits));
    }
    texts
        .iter()
        .map(|text| text.parse().map_err(|why| Refusal::new("bad-selector", format!("{text:?}: {why}"))))
        .collect()
}

struct Subscription {
    selectors: Arc<[Selector]>,
    /// Its `snapshot` has been queued, and the hub delivers to it.
    registered: bool,
}

pub(crate) struct Session {
    hub: Arc<Hub>,
    outbox: Arc<Outbox>,
    subscriptions: HashMap<String, Subscription>,
    selector_count: usize,
    /// Subscriptions that are not synced yet. They take turns, so a snapshot's markers never interleave.
    snapshots: VecDeque<(String, Walk)>,
    /// Events whose order is settled. All are older than any in the outbox.
    sending: VecDeque<Arc<Event>>,
}

impl Session {
    pub(crate) fn new(hub: Arc<Hub>) -> Self {
        hub.metrics.clients.increment(1);
        let (outbox, subscriptions, snapshots, sending) = Default::default();
        Self { hub, outbox, subscriptions, selector_count: 0, snapshots, sending }
    }

    pub(crate) fn subscribe(&mut self, id: &str, selectors: Arc<[Selector]>) -> Result<(), Refusal> {
        if self.subscriptions.contains_key(id) {
            return Err(Refusal::new("duplicate-id", "this id is in use; unsubscribe first, or choose another"));
        }
        if id.len() > MAX_ID_BYTES {
            return Err(Refusal::new("limit", format!("an id may have at most {MAX_ID_BYTES} bytes")));
        }
        if self.selector_count + selectors.len() > MAX_SELECTORS {
            return Err(Refusal::new("limit", format!("a connection may have at most {MAX_SELECTORS} selectors")));
        }
        self.selector_count += selectors.len();
        self.snapshots.push_back((id.to_owned(), Walk::new(selectors.clone())));
        self.subscriptions.insert(id.to_owned(), Subscription { selectors, registered: false });
        Ok(())
    }

    pub(crate) fn unsubscribe(&mut self, id: &str) -> Result<(), Refusal> {
        let subscription =
            self.subscriptions.remove(id).ok_or_else(|| Refusal::new("unknown-id", "no subscription has this id"))?;
        self.selector_count -= subscription.selectors.len();
        self.snapshots.retain(|(waiting, _)| waiting != id);
        self.unregister(&subscription);
        Ok(())
    }

    fn unregister(&self, subscription: &Subscription) {
        if subscription.registered {
            let subscriptions = &mut self.hub.inner.lock().subscriptions;
            subscription.selectors.iter().for_each(|selector| subscriptions.remove(selector, &self.outbox));
        }
    }

    /// Queues an `error` message. The transport must send a frame before it takes the next request,
    /// which is what bounds these.
    pub(crate) fn refuse(&mut self, id: Option<&str>, refusal: &Refusal) {
        let mut message = json!({ "op": "error" });
        if let Some(id) = id {
            message["id"] = id.into();
        }
        (message["code"], message["message"]) = (refusal.code.into(), refusal.message.as_str().into());
        self.sending.push_back(reply(&message));
    }

    pub(crate) fn has_replies(&self) -> bool {
        !self.sending.is_empty()
    }

    /// Waits for messages, and packs some. Nothing is lost if this is cancelled.
    pub(crate) async fn next_frame(&mut self, framing: Framing) -> Result<Vec<u8>, Closed> {
        while self.sending.is_empty() {
            let closing = self.hub.closing.is_cancelled();
            if self.snapshots.is_empty() || closing {
                self.outbox.take(FRAME_BYTES, &mut self.sending)?;
            } else {
                self.advance_snapshot()?;
            }
            match (self.sending.is_empty(), self.snapshots.is_empty()) {
                (false, _) => {}
                _ if closing => return Err(Closed::ShuttingDown),
                (true, false) => tokio::task::yield_now().await,
                (true, true) => _ = self.hub.closing.run_until_cancelled(self.outbox.ready.notified()).await,
            }
        }
        Ok(self.pack(framing))
    }

    /// Resolves when the client is to be dropped. Wait on it while a write is blocked.
    pub(crate) async fn too_slow(&self) {
        self.outbox.overflow().await;
    }

    /// Under the hub's lock, everything in the outbox is older than what the store shows, so it goes
    /// first. A change from then on follows the snapshot's value, and nothing falls between.
    fn advance_snapshot(&mut self) -> Result<(), Closed> {
        let Some((id, walk)) = self.snapshots.front_mut() else { return Ok(()) };
        let inner = &mut *self.hub.inner.lock();
        self.outbox.take(usize::MAX, &mut self.sending)?;
        if let Some(subscription) = self.subscriptions.get_mut(id).filter(|subscription| !subscription.registered) {
            subscription.registered = true;
            subscription.selectors.iter().for_each(|selector| inner.subscriptions.add(selector, &self.outbox));
            self.sending.push_back(reply(&json!({ "op": "snapshot", "id": id })));
        }
        inner.store.advance(walk, |event| self.sending.push_back(Arc::new(event)));
        if walk.is_done() {
            self.sending.push_back(reply(&json!({ "op": "synced", "id": id })));
            let status =
                |(service, state): (&Arc<str>, &_)| Content::Status { service: service.clone(), state: *state };
            self.sending.extend(inner.states.iter().map(status).map(Event::new).map(Arc::new));
            self.snapshots.pop_front();
        }
        Ok(())
    }

    fn pack(&mut self, framing: Framing) -> Vec<u8> {
        let expected: usize = self.sending.iter().take(1024).map(|event| event.weight()).sum();
        let mut frame = Vec::with_capacity(expected.min(2 * FRAME_BYTES));
        let mut count = 0;
        while frame.len() < FRAME_BYTES
            && let Some(event) = self.sending.pop_front()
        {
            let (before, after): (&[u8], &[u8]) = match framing {
                Framing::JsonArray => (if count == 0 { b"[" } else { b"," }, b""),
                Framing::ServerSentEvents => (b"data: ", b"\n\n"),
            };
            frame.extend_from_slice(before);
            event.write_shared(&mut frame);
            frame.extend_from_slice(after);
            count += 1;
        }
        if matches!(framing, Framing::JsonArray) {
            frame.push(b']');
        }
        if self.sending.is_empty() {
            self.sending.shrink_to(64);
        }
        self.hub.metrics.messages.increment(count);
        frame
    }
}

fn reply(message: &serde_json::Value) -> Arc<Event> {
    Arc::new(Event::new(Content::Reply(message.to_string())))
}

impl Drop for Session {
    fn drop(&mut self) {
        self.subscriptions.values().for_each(|subscription| self.unregister(subscription));
        self.hub.metrics.clients.decrement(1);
        self.hub.metrics.slow_clients.increment(self.outbox.has_overflowed().into());
    }
}

impl Closed {
    pub(crate) fn refusal(self) -> Refusal {
        match self {
            Self::TooSlow => Refusal::new("too-slow", "the client fell too far behind; reconnect for a new snapshot"),
            Self::ShuttingDown => Refusal::new("shutting-down", "the gateway is shutting down"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use futures_util::FutureExt;
    use proptest::prelude::*;
    use serde_json::Value as Json;

    use super::*;
    use crate::hub::HubPublisher;
    use crate::{Change, Publisher, Update, Value};

    fn publish(hub: &Arc<Hub>, topic: &str, change: Change) {
        let publisher = HubPublisher::new(hub.clone(), "test".into());
        publisher.publish(&[Update::new("key", topic, change)]).now_or_never().unwrap().unwrap();
    }

    fn subscribe(session: &mut Session, id: &str, selector: &str) {
        session.subscribe(id, parse_selectors(&[selector.to_owned()]).unwrap()).unwrap();
    }

    fn frame(session: &mut Session) -> Option<Vec<Json>> {
        let frame = session.next_frame(Framing::JsonArray).now_or_never()?;
        Some(serde_json::from_slice(&frame.unwrap()).unwrap())
    }

    #[test]
    fn a_slow_client_gets_each_topics_newest_value_once() {
        let hub = Arc::new(Hub::default());
        let mut session = Session::new(hub.clone());
        subscribe(&mut session, "all", "**");
        subscribe(&mut session, "one", "a");
        while frame(&mut session).is_some() {}
        for (topic, value) in [("a", "1"), ("b", "2"), ("a", "3")] {
            publish(&hub, topic, Change::Set(Value::string(value)));
        }
        assert_eq!(
            frame(&mut session).unwrap().iter().map(|message| &message["value"]).collect::<Vec<_>>(),
            ["3", "2"]
        );
    }

    #[test]
    fn a_client_that_falls_too_far_behind_is_dropped() {
        let hub = Arc::new(Hub::default());
        let mut session = Session::new(hub.clone());
        subscribe(&mut session, "all", "**");
        frame(&mut session);
        let value = Value::string(vec![b'x'; 1 << 20]);
        (0..70).for_each(|topic| publish(&hub, &topic.to_string(), Change::Set(value.clone())));
        assert_eq!(session.next_frame(Framing::JsonArray).now_or_never(), Some(Err(Closed::TooSlow)));
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]
        /// Values are large, so that a snapshot takes several frames, with writes between them.
        #[test]
        fn snapshots_and_changes_add_up_to_the_store(steps in prop::collection::vec((0..8u8, 0..12u8), 0..80)) {
            let hub = Arc::new(Hub::default());
            let mut session = Session::new(hub.clone());
            let (mut truth, mut copy, mut unconfirmed) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
            let mut read = |session: &mut Session| {
                for message in frame(session)? {
                    let topic = message["topic"].as_str().unwrap_or_default().to_owned();
                    unconfirmed.retain(|other| *other != topic);
                    match message["op"].as_str().unwrap() {
                        "snapshot" => unconfirmed = copy.keys().cloned().collect(),
                        "synced" => copy.retain(|topic, _| !unconfirmed.contains(topic)),
                        "remove" => _ = copy.remove(&topic),
                        _ => {
                            let version: usize = message["value"].as_str().unwrap().trim().parse().unwrap();
                            assert!(copy.insert(topic, version) <= Some(version), "a topic went backwards");
                        }
                    }
                }
                Some(())
            };
            for (version, (action, topic)) in steps.into_iter().chain([(0, 0)]).enumerate() {
                let topic = format!("t/{topic}");
                match action {
                    0 => subscribe(&mut session, &version.to_string(), "t/*"),
                    1 | 2 => _ = read(&mut session),
                    3 => {
                        truth.remove(&topic);
                        publish(&hub, &topic, Change::Removed);
                    }
                    _ => {
                        publish(&hub, &topic, Change::Set(Value::string(format!("{version:50000}"))));
                        truth.insert(topic, version);
                    }
                }
            }
            while read(&mut session).is_some() {}
            prop_assert_eq!(copy, truth);
        }
    }
}
