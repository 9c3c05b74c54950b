//! The publishers that are built in, beside the hub.

use std::sync::Arc;

use crate::config::ConfigError;
use crate::publisher::{Publisher, PublisherContext};

type Build = fn(&PublisherContext) -> Result<Arc<dyn Publisher>, ConfigError>;

/// Each `type`, and how to build it.
pub(crate) const BUILT_IN: &[(&str, Build)] = &[];
