//! A webhook's endpoint that can be made to keep the gateway waiting.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
struct Inbox {
    holding: bool,
    /// Every body that has arrived, answered or not.
    bodies: String,
}

pub(crate) struct Webhook {
    /// What the config's `publishers` needs.
    pub(crate) entry: Value,
    inbox: Arc<watch::Sender<Inbox>>,
    _server: AbortOnDropHandle<()>,
}

impl Webhook {
    pub(crate) async fn start() -> Self {
        let inbox = Arc::new(watch::Sender::new(Inbox::default()));
        let shared = inbox.clone();
        let receive = async move |body: String| {
            shared.send_modify(|inbox| inbox.bodies += &body);
            let _ = shared.subscribe().wait_for(|inbox| !inbox.holding).await;
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let routes = axum::Router::new().route("/", axum::routing::post(receive));
        let server = AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }));
        Self { entry: json!({ "type": "webhook", "url": url, "timeoutSeconds": 3600 }), inbox, _server: server }
    }

    pub(crate) fn hold_answers(&self, holding: bool) {
        self.inbox.send_modify(|inbox| inbox.holding = holding);
    }

    pub(crate) fn has_received(&self, text: &str) -> bool {
        self.inbox.borrow().bodies.contains(text)
    }

    pub(crate) async fn wait_for(&self, text: &str) {
        testkit::eventually_equal(true, async || self.has_received(text)).await;
    }
}
