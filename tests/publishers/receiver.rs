//! A webhook's endpoint.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use serde_json::{Value, json};
use testkit::process::free_port;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Chooses the answer to a body. `None` never answers.
type Judge = fn(&str) -> Option<StatusCode>;

struct Inbox {
    judge: Judge,
    accepted: Vec<(HeaderMap, Bytes)>,
}

pub(crate) struct Receiver {
    port: u16,
    inbox: Arc<Mutex<Inbox>>,
    server: Option<AbortOnDropHandle<()>>,
}

impl Receiver {
    pub(crate) async fn start() -> Self {
        let inbox = Arc::new(Mutex::new(Inbox { judge: |_| Some(StatusCode::OK), accepted: Vec::new() }));
        let mut receiver = Self { port: free_port(), inbox, server: None };
        receiver.restart_empty().await;
        receiver
    }

    pub(crate) async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.abort();
            let _ = server.await;
        }
    }

    pub(crate) async fn restart_empty(&mut self) {
        self.stop().await;
        self.forget();
        let inbox = self.inbox.clone();
        let receive = async move |headers: HeaderMap, body: Bytes| {
            let status = (inbox.lock().unwrap().judge)(str::from_utf8(&body).unwrap());
            let Some(status) = status else { return std::future::pending().await };
            inbox.lock().unwrap().accepted.extend(status.is_success().then_some((headers, body)));
            // An open connection would outlive `stop`.
            (status, [("connection", "close")])
        };
        let listener = TcpListener::bind(("127.0.0.1", self.port)).await.unwrap();
        let app = axum::Router::new().route("/changes", axum::routing::post(receive));
        self.server = Some(AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, app).await.unwrap() })));
    }

    pub(crate) fn entry(&self) -> Value {
        json!({ "type": "webhook", "url": format!("http://127.0.0.1:{}/changes", self.port) })
    }

    pub(crate) fn answer_with(&self, judge: Judge) {
        self.inbox.lock().unwrap().judge = judge;
    }

    pub(crate) fn forget(&self) {
        self.inbox.lock().unwrap().accepted.clear();
    }

    pub(crate) fn requests(&self) -> Vec<(HeaderMap, Bytes)> {
        self.inbox.lock().unwrap().accepted.clone()
    }

    pub(crate) fn messages(&self) -> Vec<Value> {
        self.requests().iter().flat_map(|(_, body)| serde_json::from_slice::<Vec<Value>>(body).unwrap()).collect()
    }
}
