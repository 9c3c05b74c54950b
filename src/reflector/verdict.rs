//! Turns the end of a read into what the books are told.

use std::hash::BuildHasher;
use std::time::Duration;

use twox_hash::XxHash3_64;

use super::Micros;
use super::books::{Outcome, Reading};
use super::dirty::Claim;
use super::ledger::{Digest, Expiry, Finding, Shape};
use super::reader::Halt;
use super::shared::Shared;
use crate::config::Rule;
use crate::redis::RedisError;
use crate::value::{Change, Kind, SkipReason, Value};

/// A key rests this many times as long as it kept Redis busy, so it takes at most 5% of Redis's time.
const REST_FACTOR: u32 = 19;
/// A pause of the server in mid-read must not put a key to sleep for minutes.
const LONGEST_REST: Duration = Duration::from_secs(10);
/// Timers are no finer than this.
const SHORTEST_REST: Duration = Duration::from_millis(1);
const FAILURE_REST: Micros = 5_000_000;

/// What was learned on the way, whether the read succeeded or not.
#[derive(Clone, Copy, Default)]
pub(super) struct Learned {
    pub(super) kind: Option<Kind>,
    /// What the next read should expect.
    pub(super) size: u32,
    /// The reply to a `PTTL` that was asked just now.
    pub(super) ttl: Option<i64>,
    /// How long the read kept Redis busy.
    pub(super) cost: Duration,
}

/// The size of a key that must be read in pages.
pub(super) const LARGE: u32 = u32::MAX;

pub(super) fn verdict(
    shared: &Shared,
    claim: &Claim,
    rule: &Rule,
    result: Result<Value, Halt>,
    mut learned: Learned,
) -> Result<Outcome, RedisError> {
    let mut retry = false;
    let change = match result {
        Ok(value) => Change::Set(value),
        Err(Halt::Gone) => Change::Removed,
        // Redis will never confirm that a key which we may not read is gone.
        Err(Halt::Skip(SkipReason::Forbidden)) if claim.need.presumed_gone => Change::Removed,
        Err(Halt::Skip(SkipReason::TooLarge)) => {
            learned.size = LARGE;
            Change::Skipped(SkipReason::TooLarge, learned.kind)
        }
        Err(Halt::Skip(SkipReason::Forbidden)) => Change::Skipped(SkipReason::Forbidden, None),
        Err(Halt::Skip(reason)) => Change::Skipped(reason, learned.kind),
        Err(Halt::Failed(error)) => {
            shared.metrics.note_unreadable_key(&claim.key, &error);
            retry = true;
            Change::Skipped(SkipReason::Unsupported, learned.kind)
        }
        Err(Halt::Retyped | Halt::Moved) => return Ok(Outcome::Elsewhere),
        Err(Halt::Ask(address)) => return Ok(Outcome::Ask(address)),
        Err(Halt::Fatal(error)) => return Err(error),
    };
    let reusable = matches!(change, Change::Set(_) | Change::Skipped(SkipReason::TooLarge, _));
    let finding = Finding {
        digest: digest(&change, shared.digest_seed),
        shape: learned.kind.filter(|_| reusable).map(|kind| Shape { kind, size: learned.size }),
        expiry: match learned.ttl.map(u64::try_from) {
            // Redis keeps a key through the last millisecond of its TTL.
            Some(Ok(millis)) => Expiry::At(shared.now().saturating_add((millis + 1).saturating_mul(1000))),
            Some(Err(_)) => Expiry::Never,
            None => Expiry::NotAsked,
        },
    };
    let rest = Some((learned.cost * REST_FACTOR).min(LONGEST_REST)).filter(|rest| *rest >= SHORTEST_REST);
    let rest = if retry { FAILURE_REST } else { rest.map_or(0, |rest| rest.as_micros() as Micros) };
    Ok(Outcome::Read(Reading { change, finding, rest, min_interval: rule.min_interval.as_micros() as Micros, retry }))
}

fn digest(change: &Change, seed: u64) -> Digest {
    let hasher = foldhash::quality::FixedState::with_seed(seed);
    match change {
        Change::Removed => Digest::ABSENT,
        Change::Set(value) => {
            let payload = XxHash3_64::oneshot_with_seed(seed, value.payload());
            Digest::of_hash(hasher.hash_one((payload, value.kind(), value.form(), value.length())))
        }
        skipped => Digest::of_hash(hasher.hash_one(skipped)),
    }
}
