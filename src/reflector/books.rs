//! Everything that a service knows, and every step that changes it. Does no I/O.
//!
//! The tasks around it only move bytes and call these methods, so the guarantees can be tested
//! here, against a model, in any order of events.

#[cfg(test)]
mod model;

use super::backlog::{Backlog, Changes, Parcel};
use super::dirty::{Claim, Dirty, Marked, Need, Release};
use super::health::{Health, Primary};
use super::ledger::{Digest, Expiry, Finding, Ledger, Mask, Shape, members};
use super::routes::{Routes, ShardId};
use super::{Key, Micros};
use crate::endpoint::Address;
use crate::state::State;
use crate::value::Change;

/// How long a key waits after a redirect, while the slot map catches up.
const REDIRECT_REST: Micros = 50_000;
/// Timers handled in one turn, so that a mass expiry does not hold the lock for long.
const TIMERS_PER_TURN: usize = 4096;
const GONE: Finding = Finding { digest: Digest::ABSENT, shape: None, expiry: Expiry::Never };

/// How a claim ended.
#[derive(Debug)]
pub(super) enum Outcome {
    Read(Reading),
    /// The key kept changing type, or its slot has another owner. Nothing was learned.
    Elsewhere,
    /// The owner says that the key, if it exists, has migrated to this node.
    Ask(Address),
}

#[derive(Debug)]
pub(super) struct Reading {
    pub(super) change: Change,
    pub(super) finding: Finding,
    /// The pause before the next read, for the sake of Redis.
    pub(super) rest: Micros,
    /// The pause if this read found a change, for the sake of subscribers.
    pub(super) min_interval: Micros,
    /// The key could not be read for an unknown reason, so it is tried again after its rest.
    pub(super) retry: bool,
}

/// A scan of one primary that is under way.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scan {
    shard: ShardId,
    number: u32,
    doubts: u64,
    /// It clears a doubt, so the service waits for it.
    pub(super) awaited: bool,
}

/// The tasks that the latest steps may have given something to do.
#[derive(Default)]
pub(super) struct Wake {
    pub(super) fetchers: bool,
    pub(super) scanners: bool,
    pub(super) supervisor: bool,
    pub(super) outlets: Mask,
}

pub(super) struct Books {
    pub(super) dirty: Dirty,
    pub(super) ledger: Ledger,
    pub(super) health: Health,
    pub(super) backlogs: Vec<Backlog>,
    /// Nodes that a redirect named and that the service does not follow yet.
    pub(super) strangers: Vec<Address>,
    pub(super) wake: Wake,
    /// All events so far, and those among them that cost no read of their own.
    pub(super) events: u64,
    pub(super) merged_events: u64,
    /// The topics have been taken down, so whatever turns up on a publisher must go too.
    withdrawn: bool,
    batch_size: usize,
}

impl Books {
    pub(super) fn new(publishers: usize, batch_size: usize, event_bytes: usize) -> Self {
        Self {
            dirty: Dirty::new(event_bytes),
            ledger: Ledger::new(publishers),
            health: Health::default(),
            backlogs: (0..publishers).map(|_| Backlog::default()).collect(),
            strangers: Vec::new(),
            wake: Wake::default(),
            events: 0,
            merged_events: 0,
            withdrawn: false,
            batch_size,
        }
    }

    /// The state of the source, whatever the publishers have made of it so far.
    pub(super) fn state(&self) -> State {
        self.health.state(self.dirty.awaited())
    }

    /// Draws the consequences of the latest steps. Call it after each group of them.
    pub(super) fn conclude(&mut self) {
        for publisher in 0..self.backlogs.len() {
            self.repay(publisher);
        }
        let state = self.state();
        self.health.note(state);
        for (index, backlog) in self.backlogs.iter_mut().enumerate() {
            self.wake.outlets |= Mask::from(backlog.follow(state, self.ledger.owed(index))) << index;
        }
    }

    // Topology

    pub(super) fn add_primary(&mut self, shard: ShardId, address: Address) {
        self.withdrawn = false;
        self.health.primaries.insert(shard, Primary::new(address));
    }

    /// From here on, that primary's replies are discarded. Follow with [`reroute`](Self::reroute).
    pub(super) fn remove_primary(&mut self, shard: ShardId) {
        self.health.primaries.remove(&shard);
        self.dirty.abandon(shard);
    }

    /// A change of owner fires no event, so a primary that gains a slot is scanned again.
    pub(super) fn reroute(&mut self, routes: Routes) {
        for shard in routes.gainers(self.dirty.routes()) {
            self.doubt(shard, "it took over hash slots");
        }
        self.dirty.reroute(routes);
        self.wake.fetchers = true;
    }

    /// For when a primary's connections are gone, and all the tasks that used them.
    pub(super) fn lose(&mut self, shard: ShardId, problem: String) {
        self.dirty.abandon(shard);
        self.doubt(shard, "the connection was lost");
        if let Some(primary) = self.health.primaries.get_mut(&shard) {
            (primary.source, primary.problem, primary.scanned) = (None, Some(problem), None);
        }
        (self.wake.fetchers, self.wake.supervisor) = (true, true);
    }

    pub(super) fn doubt(&mut self, shard: ShardId, why: &'static str) {
        if let Some(primary) = self.health.primaries.get_mut(&shard) {
            if !primary.in_doubt() {
                primary.last_doubt = why;
            }
            primary.doubts += 1;
            self.wake.scanners = true;
        }
    }

    pub(super) fn doubt_all(&mut self, why: &'static str) {
        for shard in self.health.primaries.keys().copied().collect::<Vec<_>>() {
            self.doubt(shard, why);
        }
    }

    /// A rescan publishes only what differs from the ledger, which takes a rejected update as done.
    pub(super) fn resync(&mut self) {
        self.doubt_all("a resync was requested");
        for backlog in &mut self.backlogs {
            backlog.renewals += u64::from(std::mem::take(&mut backlog.has_rejected));
        }
    }

    /// Stops following Redis. Reads in flight are discarded.
    pub(super) fn disconnect(&mut self) {
        for shard in self.health.primaries.keys().copied().collect::<Vec<_>>() {
            self.remove_primary(shard);
        }
        self.dirty.reroute(Routes::default());
        self.health.problem = None;
    }

    /// Takes every topic down. Call it while disconnected.
    pub(super) fn withdraw(&mut self) {
        self.withdrawn = true;
        self.ledger.withdraw();
    }

    // Marking keys

    pub(super) fn hear(&mut self, key: &[u8], need: Need) {
        self.events += 1;
        match self.dirty.report(key, need) {
            Marked::Dropped(shard) => self.doubt(shard, "changes came faster than they could be read"),
            Marked::Merged => self.merged_events += 1,
            Marked::New => self.wake.fetchers = true,
        }
    }

    pub(super) fn mark(&mut self, key: Key, need: Need) {
        self.dirty.mark(key, need);
        self.wake.fetchers = true;
    }

    pub(super) fn next_timer(&self) -> Option<Micros> {
        self.dirty.next_wake().into_iter().chain(self.ledger.next_expiry()).min()
    }

    pub(super) fn run_timers(&mut self, now: Micros) {
        for _ in 0..TIMERS_PER_TURN {
            if let Some(key) = self.ledger.pop_expired(now) {
                self.dirty.mark(key.clone(), Need::changed(now));
                self.dirty.wake(&key);
            } else if !self.dirty.wake_due(now) {
                break;
            }
            self.wake.fetchers = true;
        }
    }

    // Scanning

    pub(super) fn in_doubt(&self, shard: ShardId) -> bool {
        self.health.primaries.get(&shard).is_some_and(Primary::in_doubt)
    }

    pub(super) fn begin_scan(&mut self, shard: ShardId) -> Scan {
        let mut scan = Scan { shard, number: self.ledger.begin_scan(), doubts: 0, awaited: self.in_doubt(shard) };
        if let Some(primary) = self.health.primaries.get_mut(&shard).filter(|_| scan.awaited) {
            (scan.doubts, primary.scanned) = (primary.doubts, Some(0));
            self.dirty.repeat_reads();
        }
        scan
    }

    pub(super) fn has_room_for_scan(&self, shard: ShardId) -> bool {
        self.dirty.routine_backlog(shard) < 4 * self.batch_size.max(256)
    }

    pub(super) fn list(&mut self, scan: Scan, keys: &[&[u8]], ttl: bool) {
        for &key in keys {
            let key = self.ledger.saw(key).unwrap_or_else(|| key.into());
            self.mark(key, Need { awaited: scan.awaited, ttl, ..Need::ROUTINE });
        }
        if let Some(Primary { scanned: Some(scanned), .. }) = self.health.primaries.get_mut(&scan.shard) {
            *scanned += keys.len() as u64;
        }
    }

    /// The primary's keys that a finished scan did not list. A scan is no snapshot, so they must be
    /// read before their topics go.
    pub(super) fn unlisted(&self, scan: Scan) -> Vec<Key> {
        self.ledger.unseen(scan.number).filter(|key| self.dirty.routes().owner(key) == scan.shard).cloned().collect()
    }

    pub(super) fn end_scan(&mut self, scan: Scan) {
        if let Some(primary) = self.health.primaries.get_mut(&scan.shard).filter(|_| scan.awaited) {
            (primary.cleared, primary.scanned) = (scan.doubts, None);
        }
    }

    // Reading

    /// Reading waits while every publisher that is up is busy: the fastest sets the pace.
    pub(super) fn may_read(&self) -> bool {
        self.backlogs.iter().any(Backlog::is_eager) || self.backlogs.iter().all(|backlog| backlog.down)
    }

    pub(super) fn claim(&mut self, shard: ShardId, most: usize, mut claimed: impl FnMut(Claim, Option<Shape>)) {
        if !self.may_read() {
            return;
        }
        let scan_was_held = !self.has_room_for_scan(shard);
        for claim in std::iter::from_fn(|| self.dirty.claim(shard)).take(most) {
            let shape = self.ledger.shape(&claim.key);
            claimed(claim, shape);
        }
        self.wake.scanners |= scan_was_held && self.has_room_for_scan(shard);
    }

    pub(super) fn settle(&mut self, shard: ShardId, claim: Claim, outcome: Outcome, now: Micros) {
        if !self.health.primaries.contains_key(&shard) {
            return;
        }
        let retry = Release { again: Some(claim.need), rest_until: Some(now + REDIRECT_REST), ask: None };
        let release = match outcome {
            Outcome::Read(reading) => {
                let changed = self.hand_out(&claim.key, &reading.change, reading.finding, claim.need.changed_at);
                let rest = reading.rest.max(if changed { reading.min_interval } else { 0 });
                let again = reading.retry.then_some(Need::ROUTINE);
                Release { again, rest_until: (rest > 0).then_some(now + rest), ask: None }
            }
            Outcome::Elsewhere => {
                self.wake.supervisor = true;
                retry
            }
            Outcome::Ask(address) => match self.follower_of(address) {
                Some(target) => Release { rest_until: None, ask: Some(target), ..retry },
                None => retry,
            },
        };
        self.wake.fetchers |= self.dirty.release(&claim.key, release);
    }

    /// The shard at `address`, or else a request that it be followed.
    fn follower_of(&mut self, address: Address) -> Option<ShardId> {
        let known = self.health.primaries.iter().find(|(_, primary)| primary.address == address);
        if known.is_none() && !self.strangers.contains(&address) && self.strangers.len() < 64 {
            self.strangers.push(address);
            self.wake.supervisor = true;
        }
        known.map(|(shard, _)| *shard)
    }

    // Publishing

    fn hand_out(&mut self, key: &Key, change: &Change, finding: Finding, changed_at: Option<Micros>) -> bool {
        let ready = self.backlogs.iter().rev().fold(0, |mask, backlog| mask << 1 | Mask::from(backlog.is_ready()));
        let (changed, handed) = self.ledger.record(key, finding, ready);
        for publisher in members(handed) {
            self.backlogs[publisher].push(key.clone(), change.clone(), changed_at, self.batch_size);
        }
        self.wake.outlets |= handed;
        changed
    }

    /// Has some of the keys that a publisher is owed read again, as far as it can take them. A scan
    /// that is under way is about to read them anyway.
    fn repay(&mut self, publisher: usize) {
        while self.ledger.owed(publisher) > 0
            && self.backlogs[publisher].is_eager()
            && self.ledger.being_repaid(publisher) < 2 * self.batch_size
            && !self.health.is_scanning()
        {
            match self.ledger.next_owed(publisher) {
                Some((key, true)) => _ = self.hand_out(&key, &Change::Removed, GONE, None),
                Some((key, false)) => self.mark(key, Need::ROUTINE),
                None => break,
            }
        }
    }

    pub(super) fn next_parcel(&mut self, publisher: usize) -> Option<Parcel> {
        let backlog = &mut self.backlogs[publisher];
        let was_busy = !backlog.is_eager();
        let parcel = backlog.pop()?;
        self.wake.fetchers |= was_busy;
        Some(parcel)
    }

    /// Marks a publisher as down. What it holds in `unfinished` and in its backlog is owed again.
    pub(super) fn give_up(&mut self, publisher: usize, unfinished: Option<Parcel>, problem: String) {
        let backlog = &mut self.backlogs[publisher];
        (backlog.down, backlog.problem) = (true, Some(problem));
        backlog.forget_state();
        for parcel in unfinished.into_iter().chain(std::iter::from_fn(|| backlog.pop())) {
            if let Parcel::Changes(Changes { items, .. }) = parcel {
                items.into_iter().for_each(|(key, _)| self.ledger.take_back(key, publisher));
            }
        }
        self.wake.fetchers = true;
    }

    /// Starts a publisher's session. It is not live again before [`adopt`](Self::adopt).
    pub(super) fn begin_session(&mut self, publisher: usize, may_have_forgotten: bool) {
        self.backlogs[publisher].listed = false;
        self.backlogs[publisher].forget_state();
        if may_have_forgotten {
            self.ledger.owe_everything(publisher);
        }
    }

    /// Takes on the keys that a publisher turned out to retain.
    pub(super) fn adopt(&mut self, publisher: usize, retained: Vec<Key>) {
        retained.into_iter().for_each(|key| self.ledger.adopt(key, publisher));
        self.backlogs[publisher].listed = true;
        if self.withdrawn {
            self.ledger.withdraw();
        }
    }
}
