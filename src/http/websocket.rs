//! The hub over a WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, Utf8Bytes, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use serde::Deserialize;
use tokio::time::{Instant, interval_at, timeout};

use super::{ApiError, App, HEARTBEAT};
use crate::hub::{Closed, Framing, Refusal, Session, parse_selectors};

const MAX_REQUEST_BYTES: usize = 64 << 10;
/// Clients send little, and the default of 128 KiB would be most of what an idle one costs.
const READ_BUFFER_BYTES: usize = 1024;
/// How long a client gets to take its close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Request {
    Subscribe { id: String, select: Vec<String> },
    Unsubscribe { id: String },
}

pub(super) async fn upgrade(
    State(app): State<Arc<App>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, ApiError> {
    let upgrade = upgrade?
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_frame_size(MAX_REQUEST_BYTES)
        .max_message_size(MAX_REQUEST_BYTES);
    Ok(upgrade.on_upgrade(move |socket| app.sockets.track_future(converse(socket, Session::new(app.hub.clone())))))
}

async fn converse(mut socket: WebSocket, mut session: Session) {
    if let Some((code, refusal)) = exchange(&mut socket, &mut session).await {
        drop(session);
        let farewell = Message::Close(Some(CloseFrame { code, reason: refusal.message.into() }));
        let _ = timeout(CLOSE_TIMEOUT, socket.send(farewell)).await;
    }
}

/// Returns what to tell the client on closing, unless it has gone.
async fn exchange(socket: &mut WebSocket, session: &mut Session) -> Option<(u16, Refusal)> {
    let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    let closed = loop {
        let outgoing = tokio::select! {
            request = socket.recv(), if !session.has_replies() => {
                match request? {
                    Ok(Message::Text(text)) => handle(session, &text),
                    Ok(Message::Binary(_)) => session.refuse(None, &Refusal::new("bad-request", "send JSON in text frames")),
                    Ok(_) => {}
                    Err(_) => {
                        let why = format!("the frame is malformed, or over {MAX_REQUEST_BYTES} bytes");
                        return Some((close_code::POLICY, Refusal::new("bad-request", why)));
                    }
                }
                continue;
            }
            frame = session.next_frame(Framing::JsonArray) => match frame {
                Ok(frame) => Message::Text(Utf8Bytes::try_from(frame).ok()?),
                Err(closed) => break closed,
            },
            _ = heartbeats.tick() => Message::Ping(Default::default()),
        };
        tokio::select! {
            biased;
            sent = socket.send(outgoing) => sent.ok()?,
            () = session.too_slow() => break Closed::TooSlow,
        }
    };
    Some((if closed == Closed::TooSlow { close_code::POLICY } else { close_code::AWAY }, closed.refusal()))
}

fn handle(session: &mut Session, text: &str) {
    let result = match serde_json::from_str(text) {
        Ok(Request::Subscribe { id, select }) => {
            parse_selectors(&select).and_then(|selectors| session.subscribe(&id, selectors))
        }
        Ok(Request::Unsubscribe { id }) => session.unsubscribe(&id),
        Err(error) => Err(Refusal::new("bad-request", format!("this is not a request: {error}"))),
    };
    if let Err(refusal) = result {
        let request: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        session.refuse(request["id"].as_str(), &refusal);
    }
}
