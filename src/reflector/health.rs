//! Whether the source can be trusted, and if not, why. Does no I/O.

use std::collections::BTreeMap;

use super::routes::ShardId;
use super::source::Source;
use crate::control::PrimaryStatus;
use crate::endpoint::Address;
use crate::state::State;

#[derive(Default)]
pub(super) struct Health {
    pub(super) paused: bool,
    /// Why it is not known where all the keys are.
    pub(super) problem: Option<String>,
    pub(super) primaries: BTreeMap<ShardId, Primary>,
    was_live: bool,
}

pub(super) struct Primary {
    pub(super) address: Address,
    /// Set while connected.
    pub(super) source: Option<Source>,
    /// Why its keys cannot be read, or read truly, just now.
    pub(super) problem: Option<String>,
    /// Counts the times that changes may have been missed. A whole scan clears those before its start.
    pub(super) doubts: u64,
    pub(super) cleared: u64,
    pub(super) last_doubt: &'static str,
    /// Keys listed by the scan that is clearing a doubt, while one is.
    pub(super) scanned: Option<u64>,
}

impl Primary {
    pub(super) fn new(address: Address) -> Self {
        let last_doubt = "it has not been scanned yet";
        Self { address, source: None, problem: None, doubts: 1, cleared: 0, last_doubt, scanned: None }
    }

    pub(super) fn in_doubt(&self) -> bool {
        self.cleared < self.doubts
    }
}

impl Health {
    /// `reads_awaited` is how many keys the scans have listed that are not read yet.
    pub(super) fn state(&self, reads_awaited: usize) -> State {
        let trusted = |primary: &Primary| primary.problem.is_none() && !primary.in_doubt();
        let located = self.problem.is_none() && !self.primaries.is_empty();
        match () {
            () if self.paused => State::Paused,
            () if located && reads_awaited == 0 && self.primaries.values().all(trusted) => State::Live,
            () if self.was_live => State::Stale,
            () => State::Syncing,
        }
    }

    pub(super) fn note(&mut self, state: State) {
        self.was_live |= state == State::Live;
    }

    pub(super) fn is_scanning(&self) -> bool {
        self.primaries.values().any(|primary| primary.scanned.is_some())
    }

    pub(super) fn scanned(&self) -> Option<u64> {
        self.primaries.values().filter_map(|primary| primary.scanned).reduce(|total, keys| total + keys)
    }

    pub(super) fn reason(&self) -> Option<String> {
        let problem =
            self.problem.clone().or_else(|| self.primaries.values().find_map(|primary| primary.problem.clone()));
        problem.or_else(|| {
            let primary = self.primaries.values().find(|primary| primary.in_doubt())?;
            Some(format!("scanning {}: {}", primary.address, primary.last_doubt))
        })
    }

    pub(super) fn primary_statuses(&self) -> Vec<PrimaryStatus> {
        let status = |primary: &Primary| PrimaryStatus {
            address: primary.address.to_string(),
            change_source: primary.source.as_ref().map(|source| source.method.name()),
            notes: primary.source.as_ref().map(|source| source.notes.clone()).unwrap_or_default(),
            problem: primary.problem.clone(),
        };
        self.primaries.values().map(status).collect()
    }
}
