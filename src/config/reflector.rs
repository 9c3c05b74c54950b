//! The settings of a `RedisToTopics` service.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::redis::read_endpoint;
use super::service::read_paused;
use super::{Bounded, ConfigError, Node, Parsed};
use crate::endpoint::Endpoint;
use crate::pattern::{KeyFilter, Pattern};
use crate::properties::{Origin, Property, TopicProperties};
use crate::slot::Partition;
use crate::topic::checked_prefix;

/// The ledger keeps one bit for each.
pub(crate) const MAX_PUBLISHERS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReflectorConfig {
    pub(crate) origin: Origin,
    pub(crate) paused: bool,
    pub(crate) publishers: Vec<String>,
    pub(crate) publication_retries: usize,
    pub(crate) retry_interval: Duration,
    pub(crate) endpoint: Endpoint,
    pub(crate) filter: KeyFilter,
    pub(crate) delimiter: String,
    pub(crate) batch_size: usize,
    pub(crate) batch_timeout: Duration,
    pub(crate) change_source: ChangeSource,
    pub(crate) configure_notifications: bool,
    pub(crate) poll_interval: Duration,
    pub(crate) rescan_interval: Option<Duration>,
    pub(crate) max_value_bytes: usize,
    pub(crate) rules: Vec<(KeyFilter, Rule)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChangeSource {
    Auto,
    Notifications,
    Tracking,
    Polling,
}

/// What is published of the keys that a rule matches.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rule {
    /// Sorted, without repeats, and not empty.
    pub(crate) fields: Option<Vec<String>>,
    pub(crate) window: Option<Window>,
    pub(crate) min_interval: Duration,
    pub(crate) json_strings: bool,
}

/// The `size` elements at one end of a collection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub(crate) size: u64,
    pub(crate) from_end: bool,
}

impl ReflectorConfig {
    pub(crate) fn rule_for(&self, key: &[u8]) -> &Rule {
        static WHOLE: Rule = Rule { fields: None, window: None, min_interval: Duration::ZERO, json_strings: false };
        self.rules.iter().find(|(keys, _)| keys.matches(key)).map_or(&WHOLE, |(_, rule)| rule)
    }

    /// Reads a service's `config`, whose `application` has its shared settings merged in.
    pub(super) fn read(name: &str, config: &Node, application: &Node) -> Result<Self, ConfigError> {
        config.allow_only(&["state", "publishers", "framework", "application", "sharedConfigName"])?;
        let framework: Framework = config.section("framework").read()?;
        let settings: Application = application.read()?;
        let properties = framework.topic_properties;
        if properties.has(Property::TimeSeries) && properties.has(Property::DoNotRetainValue) {
            let node = config.section("framework").section("topicProperties");
            return Err(node.error("timeSeries keeps values and doNotRetainValue keeps none; choose one"));
        }
        if settings.key_delimiter.is_empty() {
            return Err(application.section("keyDelimiter").error("a delimiter cannot be empty; the default is \":\""));
        }
        let prefix = checked_prefix(&settings.topic_path_prefix)
            .map_err(|why| application.section("topicPathPrefix").error(why))?;
        let exclude = settings.key_exclude.iter().map(|text| Pattern::new(text)).collect();
        Ok(Self {
            origin: Origin { service: name.into(), prefix, partition: settings.partition.0, properties },
            paused: read_paused(config)?,
            publishers: read_publishers(&config.section("publishers"))?,
            publication_retries: framework.publication_retries.count(),
            retry_interval: framework.retry_interval_ms.millis(),
            endpoint: read_endpoint(application)?,
            filter: KeyFilter { include: read_patterns(&application.section("keyFilter"))?, exclude },
            delimiter: settings.key_delimiter,
            batch_size: settings.batch_size.count(),
            batch_timeout: settings.batch_timeout_seconds.seconds(),
            change_source: settings.change_source,
            configure_notifications: settings.configure_notifications,
            poll_interval: settings.poll_interval_ms.millis(),
            rescan_interval: Some(settings.rescan_interval_seconds.seconds()).filter(|interval| !interval.is_zero()),
            max_value_bytes: settings.max_value_bytes.count(),
            rules: application.section("rules").items()?.iter().map(read_rule).collect::<Result<_, _>>()?,
        })
    }
}

/// One pattern or a list of them; every key when there is no setting.
pub(super) fn read_patterns(node: &Node) -> Result<Vec<Pattern>, ConfigError> {
    let patterns = node.read::<Option<Vec<String>>>()?.unwrap_or_else(|| vec!["*".into()]);
    if patterns.is_empty() || patterns.iter().any(String::is_empty) {
        return Err(node.error("an empty pattern or list matches nothing; \"*\" matches every key"));
    }
    Ok(patterns.iter().map(|text| Pattern::new(text)).collect())
}

fn read_publishers(node: &Node) -> Result<Vec<String>, ConfigError> {
    let names = node.read::<Option<Vec<String>>>()?.unwrap_or_else(|| vec![super::HUB.into()]);
    if !(1..=MAX_PUBLISHERS).contains(&names.len()) {
        return Err(node.error(format!("name from 1 to {MAX_PUBLISHERS} publishers")));
    }
    Ok(names)
}

fn read_rule(node: &Node) -> Result<(KeyFilter, Rule), ConfigError> {
    let RuleSettings { mut fields, first, last, min_interval_ms, json_strings, .. } = node.read()?;
    let window = match (first, last) {
        (Some(_), Some(_)) => return Err(node.error("a rule has `first` or `last`, not both")),
        _ => first.or(last).map(|size| Window { size: size.0, from_end: last.is_some() }),
    };
    if let Some(fields) = &mut fields {
        fields.sort();
        fields.dedup();
    }
    // A `fields:` left blank must not publish the very fields that it was meant to hide.
    if node.entries()?.iter().any(|(key, _)| key == "fields") && fields.as_ref().is_none_or(Vec::is_empty) {
        return Err(node.section("fields").error("name at least one field, or leave `fields` out"));
    }
    let keys = KeyFilter { include: read_patterns(&node.section("keys"))?, exclude: Vec::new() };
    let min_interval = min_interval_ms.map_or(Duration::ZERO, Bounded::millis);
    Ok((keys, Rule { fields, window, min_interval, json_strings }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Framework {
    publication_retries: Bounded<0, 1_000_000>,
    retry_interval_ms: Bounded<1, 3_600_000>,
    topic_properties: TopicProperties,
}

impl Default for Framework {
    fn default() -> Self {
        Self {
            publication_retries: Bounded(5),
            retry_interval_ms: Bounded(5000),
            topic_properties: TopicProperties::default(),
        }
    }
}

/// The `IgnoredAny` settings have readers of their own, and stand here to be known keys.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Application {
    #[serde(rename = "redisURI")]
    redis_uri: IgnoredAny,
    password: IgnoredAny,
    sentinel_password: IgnoredAny,
    tls: IgnoredAny,
    key_filter: IgnoredAny,
    rules: IgnoredAny,
    key_exclude: Vec<String>,
    key_delimiter: String,
    topic_path_prefix: String,
    batch_size: Bounded<1, 65_536>,
    batch_timeout_seconds: Bounded<1, 86_400>,
    change_source: ChangeSource,
    configure_notifications: bool,
    poll_interval_ms: Bounded<10, 86_400_000>,
    rescan_interval_seconds: Bounded<0, 2_592_000>,
    max_value_bytes: Bounded<1, { 512 << 20 }>,
    partition: Parsed<Partition>,
}

impl Default for Application {
    fn default() -> Self {
        Self {
            redis_uri: IgnoredAny,
            password: IgnoredAny,
            sentinel_password: IgnoredAny,
            tls: IgnoredAny,
            key_filter: IgnoredAny,
            rules: IgnoredAny,
            key_exclude: Vec::new(),
            key_delimiter: ":".into(),
            topic_path_prefix: "redis/".into(),
            batch_size: Bounded(1024),
            batch_timeout_seconds: Bounded(300),
            change_source: ChangeSource::Auto,
            configure_notifications: true,
            poll_interval_ms: Bounded(1000),
            rescan_interval_seconds: Bounded(600),
            max_value_bytes: Bounded(16 << 20),
            partition: Parsed(Partition::WHOLE),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleSettings {
    #[serde(rename = "keys")]
    _keys: IgnoredAny,
    fields: Option<Vec<String>>,
    first: Option<Bounded<0, 1_000_000_000>>,
    last: Option<Bounded<0, 1_000_000_000>>,
    min_interval_ms: Option<Bounded<0, 3_600_000>>,
    #[serde(default)]
    json_strings: bool,
}
