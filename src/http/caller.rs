//! Who is making a request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::{ApiError, App};
use crate::grant::Permission;

pub(super) struct Caller;

impl Caller {
    /// What event data records call the caller.
    pub(super) fn name(&self) -> &str {
        "anonymous"
    }

    /// Every caller on a loopback listener may do everything.
    pub(super) fn require(&self, _permission: Permission<'_>) -> Result<(), ApiError> {
        Ok(())
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, _: &Arc<App>) -> Result<Self, ApiError> {
        Ok(Self)
    }
}
