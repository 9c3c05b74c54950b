//! The config file: its formats, defaults and validation.

pub(crate) mod auth;
mod error;
mod follower;
pub(crate) mod http;
mod node;
mod publishers;
mod queue;
mod queues;
mod read;
mod records;
mod redis;
mod reflector;
mod scalar;
mod service;
mod syntax;
#[cfg(test)]
mod tests;
mod variables;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

pub use self::error::ConfigError;
pub(crate) use self::error::suggest;
pub(crate) use self::follower::FollowerConfig;
pub(crate) use self::http::{HttpConfig, ListenAddress};
use self::node::Content;
pub(crate) use self::node::Node;
pub(crate) use self::publishers::{HUB, PublisherEntry, Publishers};
pub(crate) use self::queue::{QueueConfig, Sink, Source};
pub(crate) use self::queues::QueuesConfig;
pub(crate) use self::records::RecordSink;
pub(crate) use self::reflector::{ChangeSource, MAX_PUBLISHERS, ReflectorConfig, Rule, Window};
pub(crate) use self::scalar::{Bounded, Name, Parsed};
pub(crate) use self::service::{Service, ServiceKind};
pub use self::syntax::Format;
use self::variables::Environment;

const TOP_LEVEL_KEYS: &[&str] =
    &["auth", "edr", "http", "publishers", "services", "sharedConfigs", "shutdownTimeoutSeconds", "$schema"];

/// Where a Diffusion adapter's file has keys that mean nothing here. `*` is each item of a list.
const FOREIGN_KEYS: &[&str] = &[
    "id",
    "framework-version",
    "application-version",
    "diffusion",
    "global",
    "config.framework.topicProperties.topicType",
    "services.*.config.framework.topicProperties.topicType",
];

/// A parsed and checked config. The manual's `docs/configuration.md` describes the format.
///
/// ```
/// use redflect::{Config, Format};
///
/// let text = "services: [ { serviceName: cache, serviceType: RedisToTopics } ]";
/// assert!(Config::parse(text, Format::Yaml).is_ok());
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) file: Option<String>,
    pub(crate) http: HttpConfig,
    pub(crate) auth: Option<auth::AuthConfig>,
    pub(crate) publishers: Publishers,
    pub(crate) services: Vec<Service>,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) warnings: Vec<String>,
}

impl Config {
    /// Reads a `.json`, `.yaml`, `.yml` or `.toml` file, taking `${VAR}` from the environment.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = path.as_ref().display().to_string();
        match read_file(path.as_ref()).and_then(|(text, format)| Self::parse(&text, format)) {
            Ok(config) => Ok(Self { file: Some(file), ..config }),
            Err(error) => Err(error.in_file(Some(&file))),
        }
    }

    /// Parses a config's text, taking `${VAR}` from the environment.
    pub fn parse(text: &str, format: Format) -> Result<Self, ConfigError> {
        Self::parse_with(text, format, &|name| std::env::var(name).ok())
    }

    /// The config of one service, `default`, that reflects the keys matching `filters` into the hub.
    pub(crate) fn single_service(uri: &str, filters: &[String]) -> Result<Self, ConfigError> {
        let filters = Some(filters).filter(|filters| !filters.is_empty());
        let application = serde_json::json!({ "redisURI": uri, "keyFilter": filters });
        let service = serde_json::json!({
            "serviceName": "default", "serviceType": "RedisToTopics", "config": { "application": application },
        });
        // The shell has expanded variables already, so what is left is literal.
        Self::from_tree(&syntax::parse(&service.to_string(), Format::Json)?, Vec::new())
    }

    fn parse_with(text: &str, format: Format, environment: Environment<'_>) -> Result<Self, ConfigError> {
        let mut root = syntax::parse(text, format)?;
        let mut warnings = Vec::new();
        for path in FOREIGN_KEYS {
            drop_foreign_key(&mut root, path, &mut warnings);
        }
        variables::substitute(&mut root, environment)?;
        Self::from_tree(&root, warnings)
    }

    fn from_tree(root: &Node, warnings: Vec<String>) -> Result<Self, ConfigError> {
        let is_service = ["serviceName", "serviceType"].iter().any(|key| root.section(key).is_set());
        let list = root.section("services");
        let services = if is_service {
            std::slice::from_ref(root)
        } else {
            root.allow_only(TOP_LEVEL_KEYS)?;
            list.items()?
        };
        if services.is_empty() {
            return Err(list.error("add a service, such as { serviceName: cache, serviceType: RedisToTopics }"));
        }
        let publishers = Publishers::read(&root.section("publishers"))?;
        let shutdown_timeout: Option<Bounded<0, 3600>> = root.section("shutdownTimeoutSeconds").read()?;
        Ok(Self {
            file: None,
            http: HttpConfig::read(&root.section("http"))?,
            auth: auth::AuthConfig::read(&root.section("auth"))?,
            services: service::read_services(services, root, &publishers)?,
            publishers,
            shutdown_timeout: shutdown_timeout.unwrap_or(Bounded(20)).seconds(),
            warnings,
        })
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config").field("file", &self.file).finish_non_exhaustive()
    }
}

fn read_file(path: &Path) -> Result<(String, Format), ConfigError> {
    let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("json") => Format::Json,
        Some("yaml" | "yml") => Format::Yaml,
        Some("toml") => Format::Toml,
        _ => return Err(ConfigError::new("a config's name must end in .json, .yaml, .yml or .toml")),
    };
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(syntax::MAX_FILE_BYTES as u64 + 1).read_to_string(&mut text))
        .map_err(|error| ConfigError::new(format!("cannot read this as a UTF-8 text file: {error}")))?;
    Ok((text, format))
}

fn drop_foreign_key(node: &mut Node, path: &str, warnings: &mut Vec<String>) {
    match (&mut node.content, path.split_once('.')) {
        (Content::List(items), Some(("*", rest))) => {
            items.iter_mut().for_each(|item| drop_foreign_key(item, rest, warnings));
        }
        (Content::Map(entries), Some((step, rest))) => {
            if let Some((_, child)) = entries.iter_mut().find(|(key, _)| key == step) {
                drop_foreign_key(child, rest, warnings);
            }
        }
        (Content::Map(entries), None) => {
            let dropped = entries.extract_if(.., |(key, _)| key == path);
            warnings.extend(dropped.map(|(_, node)| format!("{} is for Diffusion and is ignored", node.path)));
        }
        _ => {}
    }
}
