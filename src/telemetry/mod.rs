//! The names and meanings of all metrics. Labels come from the config, never from Redis's data.

use std::error::Error;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use self::hub::HubMetrics;
pub(crate) use self::reload::ReloadMetrics;
pub(crate) use self::service::{PublisherMetrics, ReflectorMetrics, ServiceMetrics};

/// The upper bounds, in seconds, of every histogram's buckets.
pub(crate) const BUCKETS: &[f64] =
    &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

/// Describes a metric and registers it, so that its name and help stand in one place.
macro_rules! metric {
    (counter $name:literal, $help:literal, $labels:expr) => {{
        metrics::describe_counter!($name, $help);
        metrics::counter!($name, $labels)
    }};
    (gauge $name:literal, $help:literal, $labels:expr) => {{
        metrics::describe_gauge!($name, $help);
        metrics::gauge!($name, $labels)
    }};
    (histogram $name:literal, $help:literal, $labels:expr) => {{
        metrics::describe_histogram!($name, $help);
        metrics::histogram!($name, $labels)
    }};
}

pub(crate) mod hub;
pub(crate) mod queue;
mod reload;
pub(crate) mod retired;
mod service;

/// Lets one warning a second through, so that a million bad keys do not make a million lines.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(crate) fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let allowed = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
        if allowed {
            *last = Some(Instant::now());
        }
        allowed
    }
}

/// An error's text, followed by those of its causes.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| (*error).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
