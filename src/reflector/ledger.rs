//! What is known of each key, and which publishers have yet to hear it. Holds no values; does no I/O.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry as Slot;
use hashlink::LinkedHashSet;

use super::timers::Timers;
use super::{Key, Micros};
use crate::config::MAX_PUBLISHERS;
use crate::value::Kind;

/// A set of a service's publishers: bit `i` is the publisher at index `i`.
pub(super) type Mask = u16;
const _: () = assert!(MAX_PUBLISHERS <= Mask::BITS as usize);

pub(super) fn members(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        index
    })
}

/// Stands for what a read found. Equal contents have equal digests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Digest(u64);

impl Digest {
    pub(super) const ABSENT: Self = Self(0);
    /// A publisher holds the key, and Redis has not been asked.
    const UNKNOWN: Self = Self(1);

    pub(super) fn of_hash(hash: u64) -> Self {
        Self(hash.max(2))
    }

    fn is_present(self) -> bool {
        self.0 > Self::UNKNOWN.0
    }
}

/// Enough about a key to read it in one round trip, within a budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    /// Roughly the bytes that a read brings.
    pub(super) size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expiry {
    NotAsked,
    Never,
    At(Micros),
}

/// What one read found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finding {
    pub(super) digest: Digest,
    pub(super) shape: Option<Shape>,
    pub(super) expiry: Expiry,
}

/// An absent key has an entry only while its removal is owed, and is then owed to all who hold it.
struct Entry {
    digest: Digest,
    /// Zero for none.
    expires: Micros,
    size: u32,
    kind: Option<Kind>,
    /// The latest scan to have begun when a scan last listed the key.
    seen: u32,
    /// The publishers that may have a topic for the key. Only they are owed its removal, so keys that
    /// come and go while a publisher is down leave nothing behind.
    held: Mask,
    owed: Mask,
}

impl Entry {
    fn new(digest: Digest, seen: u32) -> Self {
        Self { digest, expires: 0, size: 0, kind: None, seen, held: 0, owed: 0 }
    }
}

/// What one publisher is owed.
#[derive(Default)]
struct Debt {
    count: usize,
    /// The owed keys that nothing is being done about yet, oldest first.
    waiting: LinkedHashSet<Key>,
}

/// Sets a key's `owed` bits. Those in `renewed` wait again, even if they were owed before.
fn set_owed(debts: &mut [Debt], key: &Key, entry: &mut Entry, owed: Mask, renewed: Mask) {
    for index in members(entry.owed & !owed) {
        let debt = &mut debts[index];
        debt.count -= 1;
        debt.waiting.remove(key);
        if debt.count == 0 && debt.waiting.capacity() > 1024 {
            debt.waiting = LinkedHashSet::new();
        }
    }
    members(owed & !entry.owed).for_each(|index| debts[index].count += 1);
    members(owed & renewed).for_each(|index| _ = debts[index].waiting.replace(key.clone()));
    entry.owed = owed;
}

pub(super) struct Ledger {
    entries: HashMap<Key, Entry>,
    present: usize,
    expiries: Timers,
    debts: Vec<Debt>,
    scans: u32,
}

impl Ledger {
    pub(super) fn new(publishers: usize) -> Self {
        let debts = (0..publishers).map(|_| Debt::default()).collect();
        Self { entries: HashMap::new(), present: 0, expiries: Timers::default(), debts, scans: 0 }
    }

    /// The number of keys that exist.
    pub(super) fn present(&self) -> usize {
        self.present
    }

    pub(super) fn shape(&self, key: &[u8]) -> Option<Shape> {
        self.entries.get(key).and_then(|entry| Some(Shape { kind: entry.kind?, size: entry.size }))
    }

    /// Notes a read, and returns whether it found a change, and the publishers that must be handed it
    /// now. Those that need it and are not `ready` are owed the key instead.
    pub(super) fn record(&mut self, key: &Key, finding: Finding, ready: Mask) -> (bool, Mask) {
        let present = finding.digest.is_present();
        let mut slot = match self.entries.entry(key.clone()) {
            Slot::Occupied(slot) => slot,
            Slot::Vacant(_) if !present => return (false, 0),
            Slot::Vacant(slot) => slot.insert_entry(Entry::new(Digest::ABSENT, self.scans)),
        };
        let entry = slot.get_mut();
        let changed = entry.digest != finding.digest;
        self.present = self.present + usize::from(present) - usize::from(entry.digest.is_present());
        entry.digest = finding.digest;
        (entry.kind, entry.size) = finding.shape.map_or((None, 0), |shape| (Some(shape.kind), shape.size));

        let expires = match finding.expiry {
            Expiry::NotAsked if present => entry.expires,
            Expiry::At(due) if present => due.max(1),
            _ => 0,
        };
        if expires != entry.expires {
            if entry.expires != 0 {
                self.expiries.cancel(entry.expires, key);
            }
            if expires != 0 {
                self.expiries.set(expires, key);
            }
            entry.expires = expires;
        }

        let due = match (present, changed) {
            (true, true) => Mask::MAX >> (Mask::BITS as usize - self.debts.len()),
            (true, false) => entry.owed,
            (false, _) => entry.held,
        };
        let handed = due & ready;
        entry.held = if present { entry.held | handed } else { entry.held & !handed };
        set_owed(&mut self.debts, key, entry, due & !ready, Mask::MAX);
        if !present && entry.held == 0 {
            slot.remove();
        }
        (changed, handed)
    }

    /// Takes back a key that a publisher was handed and did not acknowledge.
    pub(super) fn take_back(&mut self, key: Key, publisher: usize) {
        self.owe(key, publisher, Digest::ABSENT);
    }

    /// Takes on a key that a publisher was found to hold, so that it is corrected or removed.
    pub(super) fn adopt(&mut self, key: Key, publisher: usize) {
        self.owe(key, publisher, Digest::UNKNOWN);
    }

    fn owe(&mut self, key: Key, publisher: usize, if_missing: Digest) {
        let entry = self.entries.entry(key.clone()).or_insert_with(|| Entry::new(if_missing, self.scans));
        entry.held |= 1 << publisher;
        set_owed(&mut self.debts, &key, entry, entry.owed | 1 << publisher, 1 << publisher);
    }

    /// For a publisher whose destination may have forgotten what it was told.
    pub(super) fn owe_everything(&mut self, publisher: usize) {
        for (key, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.digest.is_present()) {
            set_owed(&mut self.debts, key, entry, entry.owed | 1 << publisher, 1 << publisher);
        }
    }

    /// Counts every key as gone, so that each publisher is owed the removal of all that it holds.
    pub(super) fn withdraw(&mut self) {
        (self.present, self.expiries) = (0, Timers::default());
        self.entries.retain(|key, entry| {
            *entry = Entry { held: entry.held, owed: entry.owed, ..Entry::new(Digest::ABSENT, entry.seen) };
            set_owed(&mut self.debts, key, entry, entry.held, Mask::MAX);
            entry.held != 0
        });
    }

    pub(super) fn owed(&self, publisher: usize) -> usize {
        self.debts[publisher].count
    }

    /// How many of a publisher's owed keys have been taken with [`next_owed`](Self::next_owed) and not
    /// recorded since.
    pub(super) fn being_repaid(&self, publisher: usize) -> usize {
        self.debts[publisher].count - self.debts[publisher].waiting.len()
    }

    /// Takes the oldest owed key, which the caller must then have recorded, and says if it is known
    /// to be gone.
    pub(super) fn next_owed(&mut self, publisher: usize) -> Option<(Key, bool)> {
        let key = self.debts[publisher].waiting.pop_front()?;
        let gone = self.entries.get(&key).is_none_or(|entry| entry.digest == Digest::ABSENT);
        Some((key, gone))
    }

    /// Returns the number by which [`unseen`](Self::unseen) knows this scan.
    pub(super) fn begin_scan(&mut self) -> u32 {
        self.scans += 1;
        self.scans
    }

    /// Notes that a scan listed a key. Returns the ledger's own copy of the name, if it has one.
    pub(super) fn saw(&mut self, key: &[u8]) -> Option<Key> {
        let (key, entry) = self.entries.get_key_value_mut(key)?;
        entry.seen = self.scans;
        Some(key.clone())
    }

    /// The keys that have not been listed since `scan` began. They are probably gone.
    pub(super) fn unseen(&self, scan: u32) -> impl Iterator<Item = &Key> {
        let unseen = move |entry: &Entry| entry.seen < scan && entry.digest != Digest::ABSENT;
        self.entries.iter().filter(move |(_, entry)| unseen(entry)).map(|(key, _)| key)
    }

    pub(super) fn next_expiry(&self) -> Option<Micros> {
        self.expiries.next()
    }

    /// Takes a key whose TTL has run out by `now`.
    pub(super) fn pop_expired(&mut self, now: Micros) -> Option<Key> {
        let key = self.expiries.pop_due(now)?;
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.expires = 0;
        }
        Some(key)
    }

    #[cfg(test)]
    pub(super) fn entries(&self) -> usize {
        self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(digest: Digest) -> Finding {
        Finding { digest, shape: None, expiry: Expiry::NotAsked }
    }

    #[test]
    fn an_unchanged_value_goes_only_to_those_who_are_owed_it() {
        let (mut ledger, key) = (Ledger::new(2), Key::from(*b"k"));
        assert_eq!(ledger.record(&key, found(Digest(7)), 0b01), (true, 0b01));
        assert_eq!(ledger.record(&key, found(Digest(7)), 0b11), (false, 0b10));
        assert_eq!(ledger.record(&key, found(Digest(7)), 0b11), (false, 0));
    }

    #[test]
    fn keys_that_come_and_go_while_a_publisher_is_down_cost_nothing() {
        let mut ledger = Ledger::new(2);
        for key in (0..100).map(|byte| Key::from([byte])) {
            ledger.record(&key, found(Digest(7)), 0b01);
            ledger.record(&key, found(Digest::ABSENT), 0b01);
        }
        assert_eq!((ledger.entries(), ledger.owed(1), ledger.next_owed(1)), (0, 0, None));
    }

    #[test]
    fn a_new_ttl_replaces_the_old_one() {
        let (mut ledger, key) = (Ledger::new(1), Key::from(*b"k"));
        for expiry in [Expiry::At(10), Expiry::At(30), Expiry::NotAsked] {
            ledger.record(&key, Finding { expiry, ..found(Digest(7)) }, 1);
        }
        assert_eq!(ledger.pop_expired(29), None);
        assert_eq!(ledger.pop_expired(30), Some(key));
        assert_eq!(ledger.next_expiry(), None);
    }
}
