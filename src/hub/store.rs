//! The retained value of every topic, in order of name.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::event::{Content, Event};
use crate::properties::Property;
use crate::publisher::Update;
use crate::selector::Selector;
use crate::value::Change;

/// One step of a walk looks at this many topics, and takes this many bytes, at most.
const STEP_TOPICS: usize = 2048;
const STEP_BYTES: usize = 128 << 10;

/// A topic, its Redis key, and its latest value.
pub(super) type Owned = (Arc<str>, Arc<[u8]>, Change);

struct Retained {
    service: Arc<str>,
    key: Arc<[u8]>,
    values: Values,
}

enum Values {
    Latest(Change),
    /// Oldest first, each with its time.
    Series(VecDeque<(u64, Change)>),
}

impl Retained {
    fn values(&self) -> impl DoubleEndedIterator<Item = (Option<u64>, &Change)> {
        let (latest, series) = match &self.values {
            Values::Latest(change) => (Some((None, change)), None),
            Values::Series(series) => (None, Some(series.iter().map(|(time, change)| (Some(*time), change)))),
        };
        latest.into_iter().chain(series.into_iter().flatten())
    }

    fn events(&self, topic: &Arc<str>) -> impl DoubleEndedIterator<Item = Event> {
        self.values()
            .map(|(time, change)| Event::new(Content::Change { topic: topic.clone(), change: change.clone(), time }))
    }
}

/// A position among the topics that some selectors choose. It holds no lock, so it may see a topic
/// as it was at any time since the walk began, but it sees each at most once.
pub(crate) struct Walk {
    selectors: Arc<[Selector]>,
    current: usize,
    after: Option<Arc<str>>,
}

impl Walk {
    pub(crate) fn new(selectors: Arc<[Selector]>) -> Self {
        Self { selectors, current: 0, after: None }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.current == self.selectors.len()
    }
}

#[derive(Default)]
pub(super) struct Store {
    topics: BTreeMap<Arc<str>, Retained>,
}

impl Store {
    pub(super) fn apply(&mut self, service: &Arc<str>, update: &Update) {
        if update.change == Change::Removed || update.properties.has(Property::DoNotRetainValue) {
            self.topics.remove(&update.topic);
            return;
        }
        let values = match update.series_time() {
            None => Values::Latest(update.change.clone()),
            Some(time) => {
                let mut series = match self.topics.remove(&update.topic) {
                    Some(Retained { values: Values::Series(series), .. }) => series,
                    _ => VecDeque::new(),
                };
                // Publishing the same update twice must be harmless.
                if series.back().is_none_or(|(_, latest)| *latest != update.change) {
                    series.push_back((time, update.change.clone()));
                }
                series.drain(..series.len().saturating_sub(Property::SERIES_LENGTH));
                Values::Series(series)
            }
        };
        self.topics
            .insert(update.topic.clone(), Retained { service: service.clone(), key: update.key.clone(), values });
    }

    pub(super) fn get(&self, topic: &str) -> Option<Event> {
        self.topics.get_key_value(topic).and_then(|(topic, retained)| retained.events(topic).next_back())
    }

    pub(super) fn retained_by(&self, service: &str, after: &mut Option<Arc<str>>) -> Vec<Owned> {
        let (start, mut found, mut bytes) = (after.take(), Vec::new(), 0);
        for (topic, retained) in self.from(start.as_deref().map_or(Bound::Unbounded, Bound::Excluded)).take(STEP_TOPICS)
        {
            *after = Some(topic.clone());
            if let Some((_, change)) = retained.values().next_back().filter(|_| *retained.service == *service) {
                bytes += change.size();
                found.push((topic.clone(), retained.key.clone(), change.clone()));
            }
            if bytes >= STEP_BYTES {
                break;
            }
        }
        found
    }

    fn from(&self, start: Bound<&str>) -> impl Iterator<Item = (&Arc<str>, &Retained)> {
        self.topics.range::<str, _>((start, Bound::Unbounded))
    }

    /// Takes one step, short enough to be taken under the hub's lock.
    pub(super) fn advance(&self, walk: &mut Walk, mut found: impl FnMut(Event)) {
        let Some((selector, earlier)) = walk.selectors.get(..=walk.current).and_then(<[_]>::split_last) else { return };
        let prefix = selector.literal_prefix();
        let after = walk.after.take();
        let start = after.as_deref().map_or(Bound::Included(prefix), Bound::Excluded);
        let candidates = self.from(start).take_while(|(topic, _)| selector.may_match_from(topic));
        let mut bytes = 0;
        for (looked_at, (topic, retained)) in candidates.enumerate() {
            if selector.matches(topic) && !earlier.iter().any(|earlier| earlier.matches(topic)) {
                for event in retained.events(topic) {
                    bytes += event.weight();
                    found(event);
                }
            }
            if looked_at >= STEP_TOPICS || bytes >= STEP_BYTES {
                walk.after = Some(topic.clone());
                return;
            }
        }
        walk.current += 1;
    }
}
