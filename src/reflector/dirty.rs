//! The keys that must be read again. Does no I/O.
//!
//! A key is here once, however often it changes, and has at most one read in flight. That alone
//! keeps a topic from going backwards: no reply can overtake another for the same key.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::routes::{Routes, ShardId};
use super::timers::Timers;
use super::{Key, Micros};

/// Roughly what a dirty key costs beside its name.
const MARK_BYTES: usize = 128;
/// Tables that a burst has grown past this are given back once they empty.
const KEPT_CAPACITY: usize = 1 << 15;

/// Why a key is to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Need {
    /// When it was first heard to have changed. Such keys go ahead of scan hits.
    pub(super) changed_at: Option<Micros>,
    /// The service is not live until this read is done.
    pub(super) awaited: bool,
    /// The key may have a TTL that the ledger does not know.
    pub(super) ttl: bool,
    /// The latest news is that it is gone. This only matters for a key that we may not read.
    pub(super) presumed_gone: bool,
}

impl Need {
    /// For a read that the service waits for, with nothing else known.
    pub(super) const AWAITED: Self = Self { changed_at: None, awaited: true, ttl: true, presumed_gone: false };
    /// For a read at leisure, with nothing else known.
    pub(super) const ROUTINE: Self = Self { awaited: false, ..Self::AWAITED };

    pub(super) fn changed(now: Micros) -> Self {
        Self { changed_at: Some(now), ..Self::ROUTINE }
    }

    fn then(self, later: Self) -> Self {
        Self {
            changed_at: self.changed_at.or(later.changed_at),
            awaited: self.awaited || later.awaited,
            ttl: self.ttl || later.ttl,
            presumed_gone: later.presumed_gone,
        }
    }
}

/// The right and the duty to read a key. It ends with [`Dirty::release`] or [`Dirty::abandon`].
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) key: Key,
    pub(super) need: Need,
    /// The slot's owner sent us to this shard, so each command must follow `ASKING`.
    pub(super) asking: bool,
}

/// What follows a read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Release {
    /// The key must be read again whether it changed meanwhile or not.
    pub(super) again: Option<Need>,
    /// No read may start before then.
    pub(super) rest_until: Option<Micros>,
    /// The next read goes to this shard rather than to the slot's owner.
    pub(super) ask: Option<ShardId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Marked {
    New,
    /// The key was due to be read anyway.
    Merged,
    /// There was no room, so the change is lost and only a rescan finds it.
    Dropped(ShardId),
}

struct Mark {
    stage: Stage,
    /// The read that has not started yet. Always set while queued.
    next: Option<Need>,
}

#[derive(Clone, Copy)]
enum Stage {
    Queued { shard: ShardId, asking: bool },
    Reading { shard: ShardId, awaited: bool },
    Resting { until: Micros },
}

impl Mark {
    fn is_awaited(&self) -> bool {
        self.next.is_some_and(|need| need.awaited) || matches!(self.stage, Stage::Reading { awaited: true, .. })
    }
}

/// A key that turns urgent while queued stands in both; its mark says whether an entry still counts.
#[derive(Default)]
struct Queues {
    urgent: VecDeque<Key>,
    urgent_bytes: usize,
    routine: VecDeque<Key>,
}

impl Queues {
    fn push(&mut self, key: &Key, need: Need) {
        if need.changed_at.is_some() {
            self.urgent_bytes += MARK_BYTES + key.len();
            self.urgent.push_back(key.clone());
        } else {
            self.routine.push_back(key.clone());
        }
    }

    fn pop(&mut self, routine_first: bool) -> Option<Key> {
        if self.urgent.is_empty() || (routine_first && !self.routine.is_empty()) {
            return self.routine.pop_front();
        }
        self.urgent.pop_front().inspect(|key| self.urgent_bytes -= MARK_BYTES + key.len())
    }
}

pub(super) struct Dirty {
    marks: HashMap<Key, Mark>,
    queues: HashMap<ShardId, Queues>,
    rests: Timers,
    routes: Routes,
    /// How many marks are awaited.
    awaited: usize,
    /// Claims handed out so far, to give every fourth to the routine queue even in batches of one.
    turns: u64,
    urgent_bytes_limit: usize,
}

impl Dirty {
    /// Each shard's unread events may take `urgent_bytes_limit` bytes.
    pub(super) fn new(urgent_bytes_limit: usize) -> Self {
        let (marks, queues, rests, routes) = Default::default();
        Self { marks, queues, rests, routes, awaited: 0, turns: 0, urgent_bytes_limit }
    }

    pub(super) fn len(&self) -> usize {
        self.marks.len()
    }

    pub(super) fn awaited(&self) -> usize {
        self.awaited
    }

    pub(super) fn routes(&self) -> &Routes {
        &self.routes
    }

    pub(super) fn routine_backlog(&self, shard: ShardId) -> usize {
        self.queues.get(&shard).map_or(0, |queues| queues.routine.len())
    }

    /// Marks a key on an event. Events are the one source that nothing can slow down, so they alone
    /// can be dropped.
    pub(super) fn report(&mut self, key: &[u8], need: Need) -> Marked {
        if let Some(marked) = self.merge(key, need) {
            return marked;
        }
        let shard = self.routes.owner(key);
        if self.queues.get(&shard).is_some_and(|queues| queues.urgent_bytes >= self.urgent_bytes_limit) {
            return Marked::Dropped(shard);
        }
        self.insert(key.into(), shard, need);
        Marked::New
    }

    pub(super) fn mark(&mut self, key: Key, need: Need) {
        if self.merge(&key, need).is_none() {
            let shard = self.routes.owner(&key);
            self.insert(key, shard, need);
        }
    }

    fn insert(&mut self, key: Key, shard: ShardId, need: Need) {
        self.awaited += usize::from(need.awaited);
        self.queues.entry(shard).or_default().push(&key, need);
        self.marks.insert(key, Mark { stage: Stage::Queued { shard, asking: false }, next: Some(need) });
    }

    fn merge(&mut self, key: &[u8], need: Need) -> Option<Marked> {
        let (key, mark) = self.marks.get_key_value_mut(key)?;
        self.awaited += usize::from(need.awaited && !mark.is_awaited());
        let Some(earlier) = mark.next else {
            mark.next = Some(need);
            return Some(Marked::New);
        };
        mark.next = Some(earlier.then(need));
        if let Stage::Queued { shard, .. } = mark.stage
            && earlier.changed_at.is_none()
            && need.changed_at.is_some()
        {
            self.queues.entry(shard).or_default().push(key, need);
        }
        Some(Marked::Merged)
    }

    /// Claims the next key that waits for `shard`.
    pub(super) fn claim(&mut self, shard: ShardId) -> Option<Claim> {
        let queues = self.queues.get_mut(&shard)?;
        loop {
            let key = queues.pop(self.turns % 4 == 3)?;
            if let Some(mark) = self.marks.get_mut(&key)
                && let Stage::Queued { shard: queued_for, asking } = mark.stage
                && queued_for == shard
                && let Some(need) = mark.next.take()
            {
                self.turns += 1;
                mark.stage = Stage::Reading { shard, awaited: need.awaited };
                return Some(Claim { key, need, asking });
            }
        }
    }

    /// Ends a claim whose shard has not been abandoned since. Returns whether the key is queued again.
    pub(super) fn release(&mut self, key: &Key, release: Release) -> bool {
        let Some(mark) = self.marks.remove(key) else { return false };
        self.awaited -= usize::from(mark.is_awaited());
        let next = match (release.again, mark.next) {
            (Some(again), Some(later)) => Some(again.then(later)),
            (again, later) => again.or(later),
        };
        let stage = match (release.rest_until, next) {
            (Some(until), _) => {
                self.rests.set(until, key);
                Stage::Resting { until }
            }
            (None, Some(need)) => {
                let shard = release.ask.unwrap_or_else(|| self.routes.owner(key));
                self.queues.entry(shard).or_default().push(key, need);
                Stage::Queued { shard, asking: release.ask.is_some() }
            }
            (None, None) => {
                self.shrink_if_idle();
                return false;
            }
        };
        let mark = Mark { stage, next };
        self.awaited += usize::from(mark.is_awaited());
        self.marks.insert(key.clone(), mark);
        matches!(stage, Stage::Queued { .. })
    }

    fn shrink_if_idle(&mut self) {
        if self.marks.is_empty() && self.marks.capacity() > KEPT_CAPACITY {
            (self.marks, self.queues) = Default::default();
        }
    }

    fn reading(&self, wanted: impl Fn(ShardId) -> bool) -> Vec<Key> {
        let is_wanted = |mark: &Mark| matches!(mark.stage, Stage::Reading { shard, .. } if wanted(shard));
        self.marks.iter().filter(|(_, mark)| is_wanted(mark)).map(|(key, _)| key.clone()).collect()
    }

    /// Ends all of a shard's claims, whose replies will never come.
    pub(super) fn abandon(&mut self, shard: ShardId) {
        for key in self.reading(|reader| reader == shard) {
            self.release(&key, Release { again: Some(Need::AWAITED), ..Release::default() });
        }
    }

    /// Has every read in flight repeated. One that began before a silent change could otherwise put
    /// a key into the ledger after the rescan has looked there.
    pub(super) fn repeat_reads(&mut self) {
        for key in self.reading(|_| true) {
            self.merge(&key, Need::AWAITED);
        }
    }

    /// Sends every waiting key to its slot's owner under `routes`.
    pub(super) fn reroute(&mut self, routes: Routes) {
        self.routes = routes;
        self.queues.clear();
        for (key, mark) in &mut self.marks {
            if let (Stage::Queued { .. }, Some(need)) = (mark.stage, mark.next) {
                let shard = self.routes.owner(key);
                mark.stage = Stage::Queued { shard, asking: false };
                self.queues.entry(shard).or_default().push(key, need);
            }
        }
    }

    pub(super) fn next_wake(&self) -> Option<Micros> {
        self.rests.next()
    }

    /// Ends one rest that is over by `now`, and returns whether there was one.
    pub(super) fn wake_due(&mut self, now: Micros) -> bool {
        self.rests.pop_due(now).map(|key| self.release(&key, Release::default())).is_some()
    }

    /// Cuts a key's rest short.
    pub(super) fn wake(&mut self, key: &Key) {
        if let Some(Mark { stage: Stage::Resting { until }, .. }) = self.marks.get(key) {
            self.rests.cancel(*until, key);
            self.release(key, Release::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARD: ShardId = ShardId(1);

    fn dirty() -> Dirty {
        let mut dirty = Dirty::new(10 * MARK_BYTES);
        dirty.reroute(Routes::new(vec![(0..crate::slot::SLOTS, SHARD)]));
        dirty
    }

    fn claim_all(dirty: &mut Dirty) -> String {
        std::iter::from_fn(|| dirty.claim(SHARD)).map(|claim| char::from(claim.key[0])).collect()
    }

    #[test]
    fn writes_during_a_read_cause_one_more_read() {
        let mut dirty = dirty();
        dirty.report(b"k", Need::changed(1));
        let claim = dirty.claim(SHARD).unwrap();
        assert_eq!(dirty.report(b"k", Need::changed(2)), Marked::New);
        assert_eq!(dirty.report(b"k", Need::changed(3)), Marked::Merged);
        assert!(dirty.claim(SHARD).is_none());
        dirty.release(&claim.key, Release::default());
        assert_eq!(dirty.claim(SHARD).unwrap().need.changed_at, Some(2));
        dirty.release(&claim.key, Release::default());
        assert_eq!(dirty.len(), 0);
    }

    #[test]
    fn changes_go_first_and_the_scan_still_advances() {
        let mut dirty = dirty();
        b"xyz".iter().for_each(|key| dirty.mark([*key].into(), Need::AWAITED));
        b"zabcdef".iter().for_each(|key| _ = dirty.report(&[*key], Need::changed(1)));
        assert_eq!(claim_all(&mut dirty), "zabxcdeyf");
    }

    #[test]
    fn a_resting_key_waits_for_its_time() {
        let mut dirty = dirty();
        dirty.report(b"k", Need::changed(1));
        let key = dirty.claim(SHARD).unwrap().key;
        dirty.release(&key, Release { rest_until: Some(100), ..Release::default() });
        dirty.report(b"k", Need::changed(2));
        assert!(!dirty.wake_due(99));
        assert_eq!(claim_all(&mut dirty), "");
        assert!(dirty.wake_due(100));
        assert_eq!(claim_all(&mut dirty), "k");
    }

    #[test]
    fn events_past_the_limit_are_dropped_and_say_so() {
        let mut dirty = dirty();
        let results: Vec<_> = (0..20).map(|key| dirty.report(&[key], Need::changed(1))).collect();
        assert_eq!((results[9], results[10], dirty.len()), (Marked::New, Marked::Dropped(SHARD), 10));
        assert_eq!(dirty.report(&[0], Need::changed(2)), Marked::Merged);
    }
}
