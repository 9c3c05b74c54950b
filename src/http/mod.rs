//! The HTTP interface.

mod admin;
mod caller;
mod console;
mod error;
mod operations;
mod queues;
mod store;
mod topics;
mod websocket;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::error::ApiError;
use crate::control::Control;
use crate::hub::Hub;

/// How long a subscriber's connection may be silent before it carries a heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Renders the process's metrics in Prometheus's text format.
pub(crate) type RenderMetrics = Arc<dyn Fn() -> String + Send + Sync>;

/// What the routes can reach.
pub(crate) struct App {
    pub(crate) hub: Arc<Hub>,
    pub(crate) control: Arc<Control>,
    pub(crate) metrics: Option<RenderMetrics>,
    /// WebSockets, which leave the server's care when they are upgraded.
    pub(crate) sockets: TaskTracker,
}

/// Serves until `stop`, then until the open requests and sockets have ended.
pub(crate) async fn serve(listener: TcpListener, app: App, stop: CancellationToken) {
    let sockets = app.sockets.clone();
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    // This never fails: axum waits out the errors of `accept`.
    let _ = axum::serve(listener, router(app)).with_graceful_shutdown(stop.cancelled_owned()).await;
    sockets.close();
    sockets.wait().await;
}

fn router(app: App) -> Router {
    Router::new()
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{*topic}", get(topics::one))
        .route("/v1/events", get(topics::events))
        .route("/v1/ws", get(websocket::upgrade))
        .route("/v1/admin/status", get(admin::status))
        .route("/v1/admin/services/{name}/topics", get(admin::service_topics))
        .route("/v1/admin/services/{name}/{command}", post(admin::command_service))
        .route("/metrics", get(operations::metrics))
        .route("/healthz", get(operations::health))
        .route("/readyz", get(operations::readiness))
        .merge(queues::routes())
        .merge(queues::admin_routes())
        .merge(store::routes())
        .merge(console::routes())
        .fallback(async || ApiError::not_found("there is no such route; try /v1/topics?select=**"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", "this route takes another method")
        })
        .with_state(Arc::new(app))
}
