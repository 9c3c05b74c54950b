//! `redflect queue`.

use clap::Args;

use super::Failure;

#[derive(Args)]
pub(super) struct Arguments {}

pub(super) async fn queue(_: Arguments) -> Result<(), Failure> {
    Err(Failure::Failed("the gateway has no queues".into()))
}
