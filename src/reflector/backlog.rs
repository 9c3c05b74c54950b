//! What one publisher has been handed and has not taken yet, and what it has been told. Does no I/O.

use std::collections::VecDeque;

use super::{Key, Micros};
use crate::state::State;
use crate::value::Change;

/// With this much queued a publisher is busy. Reading pauses while all of them are.
const BUSY_BYTES: usize = 8 << 20;
/// With this much it is handed nothing more, and is owed keys instead. The gap takes the reads that
/// were under way when it became busy, which would otherwise have to be made twice.
const FULL_BYTES: usize = 32 << 20;
const PARCEL_BYTES: usize = 4 << 20;
/// Roughly what a queued item costs beside its key and value.
const ITEM_BYTES: usize = 128;

/// The work of one call to a publisher.
#[derive(Debug)]
pub(super) enum Parcel {
    Changes(Changes),
    State(State),
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    pub(super) items: Vec<(Key, Change)>,
    /// When the longest-waiting of them was heard of.
    pub(super) changed_at: Option<Micros>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Backlog {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    /// It has used up its retries and not connected since. It is handed nothing.
    pub(super) down: bool,
    /// Why it went down. Stays set until it has published again.
    pub(super) problem: Option<String>,
    /// What it retains from before this session has been accounted for.
    pub(super) listed: bool,
    /// It has rejected an update since the last resync, so it may differ from what the ledger says.
    pub(super) has_rejected: bool,
    /// How many times a resync has asked for a new session for that reason.
    pub(super) renewals: u64,
    /// The state last queued, and the one last acknowledged with none queued behind it.
    queued_state: Option<State>,
    settled_state: Option<State>,
    was_live: bool,
    pub(super) published: u64,
    pub(super) lag: Micros,
}

impl Backlog {
    pub(super) fn is_ready(&self) -> bool {
        !self.down && self.bytes < FULL_BYTES
    }

    pub(super) fn is_eager(&self) -> bool {
        !self.down && self.bytes < BUSY_BYTES
    }

    pub(super) fn was_live(&self) -> bool {
        self.was_live
    }

    pub(super) fn push(&mut self, key: Key, change: Change, changed_at: Option<Micros>, batch_size: usize) {
        let has_room = |changes: &Changes| changes.items.len() < batch_size && changes.bytes < PARCEL_BYTES;
        if !matches!(self.parcels.back(), Some(Parcel::Changes(changes)) if has_room(changes)) {
            self.parcels.push_back(Parcel::Changes(Changes::default()));
        }
        let Some(Parcel::Changes(changes)) = self.parcels.back_mut() else { return };
        let bytes = ITEM_BYTES + key.len() + change.size();
        self.bytes += bytes;
        changes.bytes += bytes;
        changes.changed_at = changes.changed_at.into_iter().chain(changed_at).min();
        changes.items.push((key, change));
    }

    pub(super) fn pop(&mut self) -> Option<Parcel> {
        let parcel = self.parcels.pop_front()?;
        if let Parcel::Changes(changes) = &parcel {
            self.bytes -= changes.bytes;
        }
        Some(parcel)
    }

    /// Queues the state that follows from the source's, if it is news. Returns whether it was.
    ///
    /// A publisher turns live only with nothing owed, but stays live when it falls behind: that is
    /// lag, which the metrics show, and not doubt.
    pub(super) fn follow(&mut self, source: State, owed: usize) -> bool {
        let caught_up = self.listed && (owed == 0 || self.queued_state == Some(State::Live));
        let state = if source == State::Live && !caught_up { self.behind() } else { source };
        if self.down || self.queued_state == Some(state) {
            return false;
        }
        // Only the latest of each state is kept, so a source that flaps adds nothing to a long queue.
        self.parcels.retain(|parcel| !matches!(parcel, Parcel::State(queued) if *queued == state));
        self.parcels.push_back(Parcel::State(state));
        (self.queued_state, self.settled_state) = (Some(state), None);
        true
    }

    pub(super) fn acknowledge(&mut self, state: State) {
        self.was_live |= state == State::Live;
        if !self.parcels.iter().any(|parcel| matches!(parcel, Parcel::State(_))) {
            self.settled_state = Some(state);
        }
    }

    /// Forgets what the publisher was told, for a session in which it must be told again.
    pub(super) fn forget_state(&mut self) {
        self.parcels.retain(|parcel| matches!(parcel, Parcel::Changes(_)));
        (self.queued_state, self.settled_state) = (None, None);
    }

    /// The state to tell a publisher at once, ahead of the queue, in a new session or after it was down.
    pub(super) fn restate(&mut self, source: State) -> State {
        let state = match source {
            State::Paused => State::Paused,
            _ if self.was_live => State::Stale,
            _ => State::Syncing,
        };
        self.forget_state();
        self.queued_state = Some(state);
        state
    }

    /// How far the publisher's topics can be trusted, given the source's state.
    pub(super) fn state(&self, source: State) -> State {
        match source {
            State::Paused => State::Paused,
            _ if self.problem.is_some() => State::Stale,
            State::Live if self.settled_state != Some(State::Live) => self.behind(),
            _ => source,
        }
    }

    fn behind(&self) -> State {
        if self.was_live || self.problem.is_some() { State::Stale } else { State::Syncing }
    }
}
