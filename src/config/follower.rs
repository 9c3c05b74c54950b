//! The settings of a `NatsToHub` service.

use super::service::read_paused;
use super::{ConfigError, Node};

#[derive(Clone, PartialEq)]
pub(crate) struct FollowerConfig {
    pub(crate) paused: bool,
    pub(crate) bucket: String,
    /// Where the bucket is. It has the NATS publisher's settings, and is read as those are, when it is built.
    pub(crate) application: Node,
}

impl FollowerConfig {
    pub(super) fn read(config: &Node, application: Node) -> Result<Self, ConfigError> {
        config.allow_only(&["state", "application", "sharedConfigName"])?;
        let bucket: Option<String> = application.section("bucket").read()?;
        Ok(Self {
            paused: read_paused(config)?,
            bucket: bucket.ok_or_else(|| application.error("`bucket` is missing; add it"))?,
            application,
        })
    }
}
