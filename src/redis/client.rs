//! A fred client tied to one connection to one node.

use fred::error::{Error, ErrorKind};
use fred::interfaces::ClientLike;
use fred::types::config::{Config, ConnectionConfig, ServerConfig, TcpConfig};
use fred::types::{ClusterHash, CustomCommand, FromValue, Value};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::RedisError;
use super::connection::tls_connector;
use crate::endpoint::{Address, Endpoint};

/// It never reconnects or resends: the caller must know when a connection was lost.
///
/// fred takes an array reply that starts with `message` or `subscribe` for a pub/sub frame, so
/// users' data must never be the first element of a reply here.
pub(crate) struct Client {
    inner: fred::clients::Client,
    address: Address,
    patience: std::time::Duration,
    _driver: AbortOnDropHandle<Result<(), Error>>,
}

impl Client {
    pub(crate) async fn open(endpoint: &Endpoint, address: &Address) -> Result<Self, RedisError> {
        let patience = endpoint.timeout;
        let config = Config {
            server: match address {
                Address::Tcp { host, port } => ServerConfig::new_centralized(host, *port),
                Address::Unix(path) => ServerConfig::new_unix_socket(path),
            },
            username: endpoint.username.clone(),
            password: endpoint.password.as_ref().map(|password| password.expose().to_owned()),
            tls: tls_connector(endpoint)?.map(Into::into),
            ..Config::default()
        };
        let connection = ConnectionConfig {
            connection_timeout: patience * 2,
            internal_command_timeout: patience * 2,
            max_command_attempts: 1,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let inner = fred::clients::Client::new(config, None, Some(connection), None);
        // Unlike `init`, this holds the driver from the start, so a cancelled attempt leaves no task.
        // Waiting is polled first, and so has subscribed by the time that the driver can report.
        let start = futures_util::future::lazy(|_| AbortOnDropHandle::new(inner.connect()));
        let connecting = async { tokio::join!(biased; inner.wait_for_connect(), start) };
        let (connected, driver) = timeout(patience, connecting).await.map_err(|_| RedisError::Timeout(patience))?;
        connected?;

        let client = Self { inner, address: address.clone(), patience, _driver: driver };
        if endpoint.database != 0 {
            client.call::<()>("SELECT", [endpoint.database.to_string()]).await?;
        }
        allowed(client.call::<()>("CLIENT", ["SETNAME", &endpoint.client_name]).await)?;
        Ok(client)
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) async fn call<T: FromValue>(
        &self,
        command: &'static str,
        arguments: impl IntoIterator<Item: Into<Value>>,
    ) -> Result<T, RedisError> {
        let arguments: Vec<Value> = arguments.into_iter().map(Into::into).collect();
        let call = self.inner.custom(CustomCommand::new_static(command, ClusterHash::Random, false), arguments);
        let value: Value = timeout(self.patience, call).await.map_err(|_| RedisError::Timeout(self.patience))??;
        value.convert().map_err(|_| RedisError::unexpected(command))
    }

    /// Runs a command that the gateway can do without. `None` means that the server denies it.
    pub(crate) async fn call_if_allowed<T: FromValue>(
        &self,
        command: &'static str,
        arguments: impl IntoIterator<Item: Into<Value>>,
    ) -> Result<Option<T>, RedisError> {
        allowed(self.call(command, arguments).await)
    }

    /// Asks for one section at a time, as servers before Redis 7 need.
    pub(crate) async fn info(&self, sections: &[&str]) -> Result<Option<Info>, RedisError> {
        let calls = sections.iter().map(|section| self.call::<bytes::Bytes>("INFO", [*section]));
        let texts = allowed(futures_util::future::try_join_all(calls).await)?;
        Ok(texts.map(|texts| Info::new(&texts.concat())))
    }

    /// One page of `SCAN`: the next cursor, which is `"0"` at the end, and the keys.
    pub(crate) async fn scan(
        &self,
        cursor: &str,
        pattern: Option<&str>,
        count: usize,
    ) -> Result<(String, Vec<Value>), RedisError> {
        let count = count.to_string();
        let matching = pattern.into_iter().flat_map(|pattern| ["MATCH", pattern]);
        let arguments: Vec<_> = [cursor, "COUNT", &count].into_iter().chain(matching).collect();
        let Value::Array(reply) = self.call("SCAN", arguments).await? else {
            return Err(RedisError::unexpected("SCAN"));
        };
        match <[Value; 2]>::try_from(reply) {
            Ok([cursor, Value::Array(keys)]) => cursor.as_string().map(|cursor| (cursor, keys)),
            _ => None,
        }
        .ok_or_else(|| RedisError::unexpected("SCAN"))
    }
}

fn allowed<T>(result: Result<T, RedisError>) -> Result<Option<T>, RedisError> {
    match result {
        Err(error) if error.is_denial() => Ok(None),
        other => other.map(Some),
    }
}

impl From<Error> for RedisError {
    fn from(error: Error) -> Self {
        // fred has no kind for "Redis answered with an error", but such a text starts with its code.
        let code = error.details().split(' ').next().unwrap_or_default();
        let from_redis = code.len() > 2 && code.bytes().all(|byte| byte.is_ascii_uppercase());
        match error.kind() {
            ErrorKind::IO | ErrorKind::Tls => Self::Connection(io_reason(error.details())),
            ErrorKind::Canceled => Self::Connection("Redis closed the connection".into()),
            ErrorKind::Protocol => Self::Connection(super::resp::GARBLED.into()),
            _ if from_redis => Self::reply(error.details().as_bytes()),
            _ => Self::Connection(error.details().to_owned()),
        }
    }
}

/// fred keeps only the `Debug` text of an I/O error; this finds the part that is meant for people.
fn io_reason(details: &str) -> String {
    let quoted = details.split_once("message: \"").or_else(|| details.split_once("error: \""));
    quoted.and_then(|(_, rest)| rest.split('"').next()).unwrap_or(details).to_owned()
}

/// The text of `INFO`.
pub(crate) struct Info(String);

impl Info {
    pub(crate) fn new(text: &[u8]) -> Self {
        Self(String::from_utf8_lossy(text).into_owned())
    }

    pub(crate) fn get(&self, field: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
    }

    pub(crate) fn number(&self, field: &str) -> Option<u64> {
        self.get(field)?.parse().ok()
    }

    /// One part of a line such as `db0:keys=3,expires=1`.
    pub(crate) fn part(&self, field: &str, part: &str) -> Option<&str> {
        self.get(field)?.split(',').find_map(|pair| pair.strip_prefix(part)?.strip_prefix('='))
    }
}
