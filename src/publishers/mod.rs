//! The publishers that are built in, beside the hub.

#[cfg(any(feature = "mqtt", feature = "nats", feature = "kafka"))]
pub(crate) mod envelope;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "nats")]
pub(crate) mod nats;
#[cfg(any(feature = "mqtt", feature = "nats"))]
mod server_url;
pub(crate) mod status;
mod stdout;
mod webhook;

use std::sync::Arc;

use crate::config::ConfigError;
use crate::publisher::{Publisher, PublisherContext};

type Build = fn(&PublisherContext) -> Result<Arc<dyn Publisher>, ConfigError>;

/// A type that exists only with the Cargo feature of the same name.
macro_rules! optional {
    ($name:literal, $build:path) => {{
        #[cfg(feature = $name)]
        let build: Build = $build;
        #[cfg(not(feature = $name))]
        let build: Build = |context| {
            Err(context.entry.section("type").error(concat!(
                "this build of redflect leaves ",
                $name,
                " out; build it with `--features ",
                $name,
                "`"
            )))
        };
        ($name, build)
    }};
}

/// Each `type`, and how to build it.
pub(crate) const BUILT_IN: &[(&str, Build)] = &[
    optional!("mqtt", mqtt::build),
    optional!("nats", nats::build),
    optional!("kafka", kafka::build),
    ("webhook", webhook::build),
    ("stdout", stdout::build),
];

/// The keys of an entry that are not its type's own.
const COMMON_KEYS: &[&str] = &["type", "wraps"];
