//! Replacing the policy under open connections.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use testkit::subscriber::{Socket, next_messages};
use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_util::sync::CancellationToken;

use super::{App, Listeners, Policy, serve};
use crate::hub::HubPublisher;
use crate::{Change, Config, Format, Publisher, Update};

const PAGE: &str = "https://app.test";

pub(super) fn policy(mut config: Value) -> Policy {
    config["services"] = json!([{ "serviceName": "unused", "serviceType": "RedisToTopics" }]);
    Policy::new(&Config::parse(&config.to_string(), Format::Json).unwrap()).unwrap()
}

fn tokens(grants: &[(&str, &str)]) -> Value {
    let tokens = grants.iter().map(|(name, grant)| json!({ "name": name, "token": name, "grants": [grant] }));
    json!({ "tokens": tokens.collect::<Value>() })
}

async fn listeners() -> Listeners {
    Listeners { main: TcpListener::bind("127.0.0.1:0").await.unwrap(), operations: None }
}

pub(super) async fn start(policy: Policy) -> Arc<App> {
    let listeners = listeners().await;
    let app = App::new(Arc::default(), Arc::default(), None, policy, &listeners).unwrap();
    tokio::spawn(serve(listeners, app.clone(), CancellationToken::new()));
    app
}

async fn subscribed(app: &App, token: &str, origin: Option<&str>) -> Socket {
    let mut request = format!("ws://{}/v1/ws?access_token={token}", app.addresses[0]).into_client_request().unwrap();
    request.headers_mut().extend(origin.map(|origin| (axum::http::header::ORIGIN, origin.parse().unwrap())));
    let mut socket = tokio_tungstenite::connect_async(request).await.unwrap().0;
    socket.send(Message::text(r#"{"op":"subscribe","id":"a","select":["**"]}"#)).await.unwrap();
    assert_eq!(next(&mut socket, "op").await, ["snapshot", "synced"]);
    socket
}

/// One member of each message in the next frame.
async fn next(socket: &mut Socket, member: &str) -> Vec<Value> {
    let messages = tokio::time::timeout(testkit::PATIENCE, next_messages(socket)).await.unwrap().unwrap();
    messages.iter().map(|message| message[member].clone()).collect()
}

#[tokio::test]
async fn open_subscriptions_are_checked_against_a_new_policy() {
    let auth = tokens(&[("kept", "read:**"), ("narrowed", "read:**"), ("revoked", "read:**")]);
    let app = start(policy(json!({ "auth": auth, "http": { "allowedOrigins": [PAGE] } }))).await;
    let mut kept = subscribed(&app, "kept", None).await;
    let mut narrowed = subscribed(&app, "narrowed", None).await;
    let revoked = subscribed(&app, "revoked", None).await;
    let foreign = subscribed(&app, "kept", Some(PAGE)).await;
    let events = format!("http://{}/v1/events?select=**&access_token=revoked", app.addresses[0]);
    let events = testkit::gateway::http_client().get(events).send().await.unwrap();

    let auth = tokens(&[("kept", "read:**"), ("narrowed", "read:b")]);
    app.replace_policy(policy(json!({ "auth": auth }))).await.unwrap();

    for (mut socket, error, code) in [(revoked, "unauthorized", 4401), (foreign, "forbidden-origin", 4403)] {
        assert_eq!(next(&mut socket, "code").await, [error]);
        let Some(Ok(Message::Close(Some(frame)))) = socket.next().await else { panic!("there is no close frame") };
        assert_eq!(u16::from(frame.code), code);
    }
    assert!(events.text().await.unwrap().contains(r#""code":"unauthorized""#));
    assert_eq!(next(&mut narrowed, "op").await, ["snapshot", "synced"]);
    let updates = ["a", "b"].map(|topic| Update::new(topic, topic, Change::Set(crate::Value::string("1"))));
    HubPublisher::new(app.hub.clone(), "test".into()).publish(&updates).await.unwrap();
    assert_eq!(next(&mut kept, "topic").await, ["a", "b"]);
    assert_eq!(next(&mut narrowed, "topic").await, ["b"]);
}

#[tokio::test]
async fn a_policy_without_auth_cannot_replace_one_on_a_public_listener() {
    let guarded = policy(json!({ "auth": tokens(&[("one", "admin")]) }));
    let app = App::new(Arc::default(), Arc::default(), None, guarded, &listeners().await).unwrap();
    // Only the record changes: nothing listens there.
    let app = App { addresses: vec!["0.0.0.0:1".parse().unwrap()], ..Arc::into_inner(app).unwrap() };
    assert!(app.replace_policy(policy(json!({}))).await.unwrap_err().to_string().contains("not a loopback address"));
    assert!(!app.policy().authenticator.is_open());
}
