//! The routes of queues.

use std::sync::Arc;

use axum::Router;

use super::App;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
}

pub(super) fn admin_routes() -> Router<Arc<App>> {
    Router::new()
}
