//! Keeps pub/sub topics equal to a Redis keyspace.
//!
//! Most users run the `redflect` binary. This library is for a gateway with a destination of your
//! own: implement [`Publisher`], register it with [`GatewayBuilder::publisher`], and hand the builder
//! to [`run_cli`]. A [`Handler`] processes a queue's messages in the same way. To embed
//! the gateway in a larger program instead, see [`Gateway`].

mod cli;
mod config;
mod control;
mod endpoint;
mod fault;
#[cfg_attr(not(feature = "nats"), path = "follower/absent.rs")]
mod follower;
mod gateway;
mod grant;
mod http;
mod hub;
mod json;
mod message;
mod outgoing;
mod pattern;
mod properties;
mod publisher;
mod publishers;
mod queue;
mod records;
mod redis;
mod reflector;
mod secret;
mod selector;
mod slot;
mod state;
mod store;
mod telemetry;
mod tls;
mod topic;
mod value;
mod webhook;

/// The attribute that an implementation of [`Publisher`] or [`Handler`] needs.
pub use async_trait::async_trait;

pub use self::cli::run_cli;
pub use self::config::{Config, ConfigError, Format};
pub use self::gateway::{Gateway, GatewayBuilder};
pub use self::properties::{Property, TopicProperties};
pub use self::publisher::{Listing, PublishError, Publisher, PublisherContext, Rejection, Route, Update};
pub use self::queue::{Delivery, Handler, Outcome};
pub use self::state::State;
pub use self::topic::topic_segment;
pub use self::value::{Change, Kind, SkipReason, Value};

/// Property tests take the same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let default = Config::default();
    let rng_seed = if default.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { default.rng_seed };
    Config { cases, rng_seed, failure_persistence: None, ..default }
}
