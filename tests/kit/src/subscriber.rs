//! A WebSocket client that keeps a copy of the topics, as the protocol tells clients to.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};
use tokio_util::task::AbortOnDropHandle;

use crate::eventually;
use crate::gateway::Gateway;
use crate::oracle::{Topics, normalise};

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub async fn open_socket(gateway: &Gateway) -> Socket {
    tokio_tungstenite::connect_async(format!("ws://127.0.0.1:{}/v1/ws", gateway.port)).await.unwrap().0
}

/// The messages of the next text frame, or `None` once the socket has closed.
pub async fn next_messages(socket: &mut Socket) -> Option<Vec<Value>> {
    loop {
        if let Message::Text(text) = socket.next().await?.ok()? {
            return Some(serde_json::from_str(&text).unwrap());
        }
    }
}

#[derive(Default)]
struct Received {
    topics: Topics,
    unconfirmed: BTreeSet<String>,
    messages: Vec<Value>,
}

impl Received {
    fn apply(&mut self, message: Value) {
        let topic = message["topic"].as_str().unwrap_or_default();
        self.unconfirmed.remove(topic);
        match message["op"].as_str().unwrap() {
            "snapshot" => self.unconfirmed = self.topics.keys().cloned().collect(),
            "synced" => self.topics.retain(|topic, _| !self.unconfirmed.contains(topic)),
            "set" => self.topics.extend([normalise(message.clone())]),
            "remove" => _ = self.topics.remove(topic),
            _ => {}
        }
        self.messages.push(message);
    }
}

pub struct Subscriber {
    received: Arc<Mutex<Received>>,
    _task: AbortOnDropHandle<()>,
}

impl Subscriber {
    /// Subscribes, and returns once the snapshot has arrived.
    pub async fn start(gateway: &Gateway, selector: &str) -> Self {
        let mut socket = open_socket(gateway).await;
        let request = json!({ "op": "subscribe", "id": "test", "select": [selector] });
        socket.send(Message::text(request.to_string())).await.unwrap();
        let received = Arc::new(Mutex::new(Received::default()));
        let shared = received.clone();
        let task = tokio::spawn(async move {
            while let Some(messages) = next_messages(&mut socket).await {
                let mut received = shared.lock().unwrap();
                messages.into_iter().for_each(|message| received.apply(message));
            }
        });
        let subscriber = Self { received, _task: AbortOnDropHandle::new(task) };
        subscriber.wait_for(&json!({ "op": "synced", "id": "test" })).await;
        subscriber
    }

    pub fn topics(&self) -> Topics {
        self.received.lock().unwrap().topics.clone()
    }

    /// The messages since the last [`take_messages`](Self::take_messages).
    pub fn messages(&self) -> Vec<Value> {
        self.received.lock().unwrap().messages.clone()
    }

    pub fn take_messages(&self) -> Vec<Value> {
        std::mem::take(&mut self.received.lock().unwrap().messages)
    }

    pub async fn wait_for(&self, message: &Value) {
        eventually(&format!("{message} arrives"), async || {
            let messages = &self.received.lock().unwrap().messages;
            if messages.contains(message) {
                Ok(())
            } else {
                Err(format!("the last was {:.300}", json!(messages.last()).to_string()))
            }
        })
        .await;
    }

    /// Waits until the latest status, among those not yet taken, says `state`.
    pub async fn wait_for_state(&self, state: &str) {
        crate::eventually_equal(json!(state), async || {
            let messages = &self.received.lock().unwrap().messages;
            messages
                .iter()
                .rfind(|message| message["op"] == "status")
                .map_or(Value::Null, |status| status["state"].clone())
        })
        .await;
    }
}
