//! The `auth` settings.

use super::{ConfigError, Node};

#[derive(Clone, PartialEq)]
pub(crate) struct AuthConfig;

impl AuthConfig {
    pub(super) fn read(node: &Node) -> Result<Option<Self>, ConfigError> {
        node.allow_only(&[]).map(|()| None)
    }
}
