//! One message on its way to subscribers.

use std::sync::{Arc, OnceLock};

use super::patch;
use crate::message::Message;
use crate::state::State;
use crate::value::{Change, Value};

/// Roughly what a queued event costs beside its topic and value.
const EVENT_BYTES: usize = 192;

pub(crate) struct Event {
    content: Content,
    weight: usize,
    /// Filled by the first client to send an event that others will send too.
    encoded: OnceLock<Box<[u8]>>,
}

pub(super) enum Content {
    Change {
        topic: Arc<str>,
        change: Change,
        time: Option<u64>,
    },
    /// The change `whole`, for clients that hold `base`: a patch, if that is clearly smaller.
    Delta {
        whole: Arc<Event>,
        base: Value,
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
        let weight = match &content {
            Content::Change { topic, change, .. } => topic.len() + change.size(),
            Content::Delta { whole, base } => whole.weight + base.payload().len(),
            _ => 0,
        };
        Self { content, weight: EVENT_BYTES + weight, encoded: OnceLock::new() }
    }

    pub(super) fn reply(message: &serde_json::Value) -> Arc<Self> {
        Arc::new(Self::new(Content::Reply(message.to_string())))
    }

    /// The bytes that holding the event keeps alive.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn topic(&self) -> Option<&str> {
        self.message().map(|message| message.topic)
    }

    fn message(&self) -> Option<Message<'_>> {
        match &self.content {
            Content::Change { topic, change, time } => Some(Message { topic, change, key: None, time: *time }),
            Content::Delta { whole, .. } => whole.message(),
            _ => None,
        }
    }

    /// Appends the message as a JSON object on one line.
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match &self.content {
            Content::Change { topic, change, time } => Message { topic, change, key: None, time: *time }.write(out),
            Content::Delta { whole, base } => {
                match whole.message().and_then(|message| Some((patch::between(base, message.change)?, message))) {
                    Some((patch, message)) => message.write_patch(&patch, out),
                    None => whole.write_shared(out),
                }
            }
            Content::Status { service, state } => {
                let message = serde_json::json!({ "op": "status", "service": &**service, "state": state });
                out.extend_from_slice(message.to_string().as_bytes());
            }
            Content::Reply(message) => out.extend_from_slice(message.as_bytes()),
        }
    }

    /// As [`write`](Self::write), but encodes only once however many clients hold the event.
    fn write_shared(self: &Arc<Self>, out: &mut Vec<u8>) {
        if self.encoded.get().is_none() && Arc::strong_count(self) == 1 {
            return self.write(out);
        }
        out.extend_from_slice(self.encoded.get_or_init(|| {
            let mut encoded = Vec::with_capacity(self.weight);
            self.write(&mut encoded);
            encoded.into()
        }));
    }
}

/// How messages are packed for a transport.
#[derive(Clone, Copy)]
pub(crate) enum Framing {
    JsonArray,
    ServerSentEvents,
}

impl Framing {
    /// Takes events until the frame has `bytes` bytes. Returns it, and how many there were.
    pub(super) fn pack(self, events: impl Iterator<Item = Arc<Event>>, bytes: usize) -> (Vec<u8>, u64) {
        let (mut frame, mut count) = (Vec::with_capacity(bytes + 1024), 0);
        for event in events {
            let (before, after): (&[u8], &[u8]) = match self {
                Self::JsonArray => (if count == 0 { b"[" } else { b"," }, b""),
                Self::ServerSentEvents => (b"data: ", b"\n\n"),
            };
            frame.extend_from_slice(before);
            event.write_shared(&mut frame);
            frame.extend_from_slice(after);
            count += 1;
            if frame.len() >= bytes {
                break;
            }
        }
        if matches!(self, Self::JsonArray) {
            frame.push(b']');
        }
        (frame, count)
    }

    /// A frame of one message that the transport sends itself.
    pub(crate) fn single(self, message: &serde_json::Value) -> Vec<u8> {
        self.pack([Event::reply(message)].into_iter(), 0).0
    }
}
