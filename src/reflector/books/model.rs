//! Runs the books against a model of Redis and two publishers, with every step in a random order.
//!
//! Each write stores a number that was never used before, so a topic that goes backwards shows.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::slot::SLOTS;
use crate::value::Value;

const KEYS: u8 = 6;
const PUBLISHERS: usize = 2;

#[derive(Clone, Debug)]
enum Step {
    Write {
        key: u8,
        present: bool,
    },
    /// A write without an event, which the watchdog notices.
    SilentWrite {
        key: u8,
        present: bool,
    },
    Claim(usize),
    /// Redis answers one of the claims that it has not answered.
    Answer(prop::sample::Index),
    /// One answer arrives, or is lost to a redirect.
    Settle {
        which: prop::sample::Index,
        failed: bool,
        rest: Micros,
    },
    LoseConnection,
    /// Another server takes over. The old one's answers still arrive.
    FailOver,
    Scan,
    PassTime,
    Publish(usize),
    /// A publisher gives up on its next parcel, which it may have applied.
    Fail {
        publisher: usize,
        applied: bool,
    },
    Recover {
        publisher: usize,
        wiped: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let (key, publisher) = (0..KEYS, 0..PUBLISHERS);
    prop_oneof![
        6 => (key.clone(), prop::bool::weighted(0.7)).prop_map(|(key, present)| Step::Write { key, present }),
        2 => (key, any::<bool>()).prop_map(|(key, present)| Step::SilentWrite { key, present }),
        5 => (1..4usize).prop_map(Step::Claim),
        6 => any::<prop::sample::Index>().prop_map(Step::Answer),
        6 => (any::<prop::sample::Index>(), prop::bool::weighted(0.2), prop_oneof![Just(0), Just(100)])
            .prop_map(|(which, failed, rest)| Step::Settle { which, failed, rest }),
        1 => Just(Step::LoseConnection),
        1 => Just(Step::FailOver),
        8 => Just(Step::Scan),
        2 => Just(Step::PassTime),
        6 => publisher.clone().prop_map(Step::Publish),
        1 => (publisher.clone(), any::<bool>()).prop_map(|(publisher, applied)| Step::Fail { publisher, applied }),
        2 => (publisher, any::<bool>()).prop_map(|(publisher, wiped)| Step::Recover { publisher, wiped }),
    ]
}

#[derive(Default)]
struct Destination {
    topics: BTreeMap<u8, u64>,
    newest: BTreeMap<u8, u64>,
}

struct World {
    books: Books,
    shard: ShardId,
    now: Micros,
    writes: u64,
    redis: BTreeMap<u8, u64>,
    sent: Vec<Claim>,
    answered: Vec<(ShardId, Claim, Option<u64>)>,
    /// The scan under way, and the next key that it looks at.
    scan: Option<(Scan, u8)>,
    destinations: [Destination; PUBLISHERS],
}

impl World {
    fn new() -> Self {
        // There is room for three events, so they overflow often.
        let mut books = Books::new(PUBLISHERS, 2, 3 * 128);
        let mut destinations: [Destination; PUBLISHERS] = Default::default();
        destinations[1].topics.insert(0, 0);
        books.adopt(0, Vec::new());
        books.adopt(1, vec![[0].into()]);
        let (redis, sent, answered) = Default::default();
        let mut world =
            Self { books, shard: ShardId::NOBODY, now: 1, writes: 0, redis, sent, answered, scan: None, destinations };
        world.run(Step::FailOver);
        world
    }

    fn write(&mut self, key: u8, present: bool) {
        self.writes += 1;
        _ = if present { self.redis.insert(key, self.writes) } else { self.redis.remove(&key) };
    }

    fn run(&mut self, step: Step) {
        match step {
            Step::Write { key, present } => {
                self.write(key, present);
                self.books.hear(&[key], Need::changed(self.now));
            }
            Step::SilentWrite { key, present } => {
                self.write(key, present);
                self.books.doubt(self.shard, "test");
            }
            Step::Claim(most) => self.books.claim(self.shard, most, |claim, _| self.sent.push(claim)),
            Step::Answer(which) if !self.sent.is_empty() => self.answer(which.index(self.sent.len())),
            Step::Settle { which, failed, rest } if !self.answered.is_empty() => {
                self.settle(which.index(self.answered.len()), failed, rest);
            }
            Step::Answer(_) | Step::Settle { .. } => {}
            Step::LoseConnection => {
                (self.sent, self.scan) = Default::default();
                self.answered.retain(|(shard, ..)| *shard != self.shard);
                self.books.lose(self.shard, "test".into());
                self.books.health.primaries.get_mut(&self.shard).unwrap().problem = None;
            }
            Step::FailOver => {
                (self.sent, self.scan) = Default::default();
                self.books.remove_primary(self.shard);
                self.shard.0 += 1;
                self.books.add_primary(self.shard, Address::Unix("test".into()));
                self.books.reroute(Routes::new(vec![(0..SLOTS, self.shard)]));
            }
            Step::Scan => self.scan(),
            Step::PassTime => {
                self.now += REDIRECT_REST;
                self.books.run_timers(self.now);
            }
            Step::Publish(publisher) => {
                if let Some(parcel) = self.books.next_parcel(publisher) {
                    self.apply(publisher, &parcel);
                }
            }
            Step::Fail { publisher, applied } => {
                let parcel = self.books.next_parcel(publisher);
                parcel.iter().filter(|_| applied).for_each(|parcel| self.apply(publisher, parcel));
                self.books.give_up(publisher, parcel, "test".into());
            }
            Step::Recover { publisher, wiped } => {
                (self.books.backlogs[publisher].down, self.books.backlogs[publisher].problem) = (false, None);
                if wiped {
                    self.destinations[publisher].topics.clear();
                    self.books.begin_session(publisher, true);
                    self.books.adopt(publisher, Vec::new());
                }
            }
        }
        self.books.conclude();
        self.check_honesty();
    }

    fn answer(&mut self, index: usize) {
        let claim = self.sent.swap_remove(index);
        let value = self.redis.get(&claim.key[0]).copied();
        self.answered.push((self.shard, claim, value));
    }

    fn settle(&mut self, index: usize, failed: bool, rest: Micros) {
        let (shard, claim, value) = self.answered.swap_remove(index);
        let change = value.map_or(Change::Removed, |value| Change::Set(Value::string(value.to_be_bytes())));
        let finding = Finding { digest: value.map_or(Digest::ABSENT, |value| Digest::of_hash(value + 2)), ..GONE };
        let reading = Reading { change, finding, rest, min_interval: 0, retry: false };
        self.books.settle(shard, claim, if failed { Outcome::Elsewhere } else { Outcome::Read(reading) }, self.now);
    }

    /// Scans only for a doubt: the books must converge without the background rescan.
    fn scan(&mut self) {
        self.scan = match self.scan {
            None => self.books.in_doubt(self.shard).then(|| (self.books.begin_scan(self.shard), 0)),
            Some((scan, KEYS)) => {
                self.books.unlisted(scan).into_iter().for_each(|key| self.books.mark(key, Need::AWAITED));
                self.books.end_scan(scan);
                None
            }
            Some((scan, from)) => {
                for key in (from..from + KEYS / 2).filter(|key| self.redis.contains_key(key)) {
                    self.books.list(scan, &[&[key]], true);
                }
                Some((scan, from + KEYS / 2))
            }
        };
    }

    fn apply(&mut self, publisher: usize, parcel: &Parcel) {
        let destination = &mut self.destinations[publisher];
        let changes = match parcel {
            Parcel::Changes(changes) => changes,
            Parcel::State(state) => return self.books.backlogs[publisher].acknowledge(*state),
        };
        for (key, change) in &changes.items {
            let Change::Set(value) = change else {
                destination.topics.remove(&key[0]);
                continue;
            };
            let value = u64::from_be_bytes(value.payload().try_into().unwrap());
            assert!(destination.newest.insert(key[0], value) <= Some(value), "key {} went backwards", key[0]);
            destination.topics.insert(key[0], value);
        }
    }

    /// While the source is live, a key that differs from what the ledger has must be dirty.
    fn check_honesty(&self) {
        if self.books.state() == State::Live && self.books.dirty.len() == 0 {
            assert_eq!(self.books.ledger.present(), self.redis.len());
        }
    }

    /// Stops the faults, and lets every task run until none has anything to do.
    fn come_to_rest(&mut self) {
        (0..PUBLISHERS).for_each(|publisher| self.run(Step::Recover { publisher, wiped: false }));
        for _ in 0..60 {
            for step in [Step::Scan, Step::PassTime, Step::Claim(8), Step::Publish(0), Step::Publish(1)] {
                self.run(step);
            }
            while !self.sent.is_empty() {
                self.answer(0);
            }
            while !self.answered.is_empty() {
                self.settle(0, false, 0);
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(1000))]
    #[test]
    fn publishers_converge_and_never_go_backwards(steps in prop::collection::vec(step(), 0..120)) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.run(step));
        world.come_to_rest();
        for (destination, backlog) in world.destinations.iter().zip(&world.books.backlogs) {
            prop_assert_eq!(&destination.topics, &world.redis);
            prop_assert_eq!(backlog.state(world.books.state()), State::Live);
        }
        prop_assert_eq!((world.books.dirty.len(), world.books.ledger.entries()), (0, world.redis.len()));
    }
}
