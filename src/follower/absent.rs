//! Stands in for this module in a build without the `nats` feature.

use std::sync::Arc;

use crate::config::{ConfigError, FollowerConfig};
use crate::control::{Diagnosis, ServiceControl};
use crate::publisher::Publisher;

fn left_out(config: &FollowerConfig) -> ConfigError {
    config.application.error("this build of redflect leaves NatsToHub out; build it with `--features nats`")
}

pub(crate) fn build(
    _name: &str,
    config: &FollowerConfig,
    _hub: Arc<dyn Publisher>,
) -> Result<Arc<dyn ServiceControl>, ConfigError> {
    Err(left_out(config))
}

pub(crate) async fn diagnose(config: &FollowerConfig) -> Result<Vec<Diagnosis>, ConfigError> {
    Err(left_out(config))
}
