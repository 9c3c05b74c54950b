//! One message on its way to subscribers.

use std::sync::{Arc, OnceLock};

use crate::message::Message;
use crate::state::State;
use crate::value::Change;

/// Roughly what a queued event costs beside its topic and value.
const EVENT_BYTES: usize = 192;

pub(crate) struct Event {
    pub(super) content: Content,
    /// Filled by the first client to send an event that others will send too.
    encoded: OnceLock<Box<[u8]>>,
}

pub(super) enum Content {
    Change {
        topic: Arc<str>,
        change: Change,
        time: Option<u64>,
    },
    Status {
        service: Arc<str>,
        state: State,
    },
    /// A message for one client, such as `synced`.
    Reply(String),
}

impl Event {
    pub(super) fn new(content: Content) -> Self {
        Self { content, encoded: OnceLock::new() }
    }

    pub(super) fn weight(&self) -> usize {
        match &self.content {
            Content::Change { topic, change, .. } => EVENT_BYTES + topic.len() + change.size(),
            _ => EVENT_BYTES,
        }
    }

    /// Appends the message as a JSON object on one line.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match &self.content {
            Content::Change { topic, change, time } => Message { topic, change, key: None, time: *time }.write(out),
            Content::Status { service, state } => {
                let message = serde_json::json!({ "op": "status", "service": &**service, "state": state });
                out.extend_from_slice(message.to_string().as_bytes());
            }
            Content::Reply(message) => out.extend_from_slice(message.as_bytes()),
        }
    }

    /// As [`write`](Self::write), but encodes only once however many clients hold the event.
    pub(super) fn write_shared(self: &Arc<Self>, out: &mut Vec<u8>) {
        if Arc::strong_count(self) == 1 && self.encoded.get().is_none() {
            return self.write(out);
        }
        out.extend_from_slice(self.encoded.get_or_init(|| {
            let mut encoded = Vec::with_capacity(self.weight());
            self.write(&mut encoded);
            encoded.into()
        }));
    }
}
