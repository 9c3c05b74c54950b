//! The settings of the HTTP listener.

use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::Deserialize;

use super::{ConfigError, Node, Parsed};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct HttpConfig {
    pub(crate) listen: Parsed<ListenAddress>,
}

impl HttpConfig {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        node.read()
    }
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self { listen: Parsed(ListenAddress((Ipv4Addr::LOCALHOST, 8080).into())) }
    }
}

/// An IP address or `localhost`, and a port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ListenAddress(pub(crate) SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.strip_prefix("localhost:") {
            Some(port) => port.parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).ok(),
            None => text.parse().ok(),
        };
        address.map(Self).ok_or_else(|| format!("{text:?} is not an address and port; write it like 127.0.0.1:8080"))
    }
}
