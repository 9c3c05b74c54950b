//! What the hub holds of a bucket, so that reading it again publishes only the differences.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashlink::LinkedHashMap;

use crate::publisher::Update;
use crate::value::Change;

type Topics = LinkedHashMap<Arc<str>, Held>;

/// A topic is in one of the two maps at most.
#[derive(Default)]
pub(super) struct Mirror {
    /// Brought by the current feed, oldest first.
    confirmed: Topics,
    /// In the hub from before.
    doubted: Topics,
    /// How many topics each reflecting service has here. Never 0.
    services: BTreeMap<Arc<str>, usize>,
}

struct Held {
    /// Shares its bytes with the hub.
    change: Change,
    service: Option<Arc<str>>,
    sequence: u64,
}

impl Mirror {
    pub(super) fn len(&self) -> usize {
        self.confirmed.len() + self.doubted.len()
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &str> {
        self.services.keys().map(|service| &**service)
    }

    /// The sequence of the oldest confirmed topic.
    pub(super) fn oldest(&self) -> Option<u64> {
        self.confirmed.front().map(|(_, held)| held.sequence)
    }

    pub(super) fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// Notes a topic that an earlier run of the service left in the hub.
    pub(super) fn adopt(&mut self, topic: &str, change: Change) {
        self.doubted.insert(topic.into(), Held { change, service: None, sequence: 0 });
    }

    pub(super) fn doubt_all(&mut self) {
        let earlier = std::mem::replace(&mut self.doubted, std::mem::take(&mut self.confirmed));
        self.doubted.extend(earlier);
    }

    /// Returns `update` unless the hub has it already.
    pub(super) fn set(&mut self, service: Arc<str>, update: Update, sequence: u64) -> Option<Update> {
        let same = self.take(&update.topic).filter(|(_, held)| held.change == update.change);
        // One copy of the name serves all of a service's topics.
        let counted = self.services.entry(service);
        let service = Some(counted.key().clone());
        *counted.or_default() += 1;
        let changed = same.is_none();
        let (topic, change) =
            same.map_or_else(|| (update.topic.clone(), update.change.clone()), |(topic, held)| (topic, held.change));
        self.confirmed.insert(topic, Held { change, service, sequence });
        changed.then_some(update)
    }

    /// Returns the removal, if the hub has the topic.
    pub(super) fn remove(&mut self, topic: &str) -> Option<Update> {
        self.take(topic).map(|_| Update::new([], topic, Change::Removed))
    }

    pub(super) fn remove_doubted(&mut self, most: usize) -> Vec<Update> {
        let topics: Vec<_> = self.doubted.keys().take(most).cloned().collect();
        topics.iter().filter_map(|topic| self.remove(topic)).collect()
    }

    fn take(&mut self, topic: &str) -> Option<(Arc<str>, Held)> {
        let (topic, held) = self.confirmed.remove_entry(topic).or_else(|| self.doubted.remove_entry(topic))?;
        if let Some(service) = &held.service
            && let Some(count) = self.services.get_mut(service)
        {
            *count -= 1;
            if *count == 0 {
                self.services.remove(service);
            }
        }
        Some((topic, held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    fn set(mirror: &mut Mirror, service: &str, topic: &str, value: &str, sequence: u64) -> bool {
        mirror.set(service.into(), Update::new("", topic, Change::Set(Value::string(value))), sequence).is_some()
    }

    #[test]
    fn a_second_reading_gives_only_the_differences() {
        let mut mirror = Mirror::default();
        mirror.adopt("left over", Change::Set(Value::string("1")));
        assert!(set(&mut mirror, "a", "same", "1", 1) && set(&mut mirror, "a", "changed", "1", 2));
        assert!(set(&mut mirror, "b", "lost", "1", 3));
        mirror.doubt_all();
        assert!(!set(&mut mirror, "a", "same", "1", 4) && set(&mut mirror, "a", "changed", "2", 5));
        assert!(mirror.services().eq(["a", "b"]));
        assert!(mirror.remove_doubted(9).iter().map(Update::topic).eq(["lost", "left over"]));
        assert!(mirror.services().eq(["a"]));
        assert_eq!((mirror.len(), mirror.has_doubts()), (2, false));
    }

    #[test]
    fn a_topic_that_is_written_again_is_no_longer_the_oldest() {
        let mut mirror = Mirror::default();
        for (topic, sequence) in [("a", 1), ("b", 2), ("a", 3)] {
            set(&mut mirror, "s", topic, "1", sequence);
        }
        assert_eq!(mirror.oldest(), Some(2));
        assert!(mirror.remove("b").is_some() && mirror.remove("b").is_none());
        assert_eq!(mirror.oldest(), Some(3));
    }
}
