//! Reaching Redis: finding its primaries, a general client for one of them, a thin connection for
//! whatever carries users' data, and a router that sends a call to the right primary.

mod backoff;
mod call;
mod client;
mod cluster;
mod connection;
mod error;
mod pool;
mod resp;
mod router;
mod sentinel;
mod topology;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::call::{Call, Script};
pub(crate) use self::client::{Client, Info};
pub(crate) use self::connection::Connection;
pub(crate) use self::error::{RedisError, Refusal};
pub(crate) use self::resp::{Item, OwnedReply, Reply};
pub(crate) use self::router::Router;
pub(crate) use self::topology::{Layout, Locator, cannot_use};
