//! Finds the subscribers of a topic at a cost that unrelated subscriptions do not raise.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::event::{Content, Event};
use super::outbox::Outbox;
use crate::selector::Selector;

/// Clients by their outbox's address, each with how many of its subscriptions put it here.
#[derive(Default)]
struct Clients(HashMap<usize, (Arc<Outbox>, usize)>);

impl Clients {
    fn add(&mut self, outbox: &Arc<Outbox>) {
        self.0.entry(Arc::as_ptr(outbox).addr()).or_insert_with(|| (outbox.clone(), 0)).1 += 1;
    }

    fn remove(&mut self, outbox: &Arc<Outbox>) {
        let address = Arc::as_ptr(outbox).addr();
        if let Some((_, count)) = self.0.get_mut(&address) {
            *count -= 1;
            if *count == 0 {
                self.0.remove(&address);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_prefix: HashMap<Box<[u8]>, HashMap<Selector, Clients>>,
    /// How many literal prefixes have each length. A topic is looked up once for each.
    prefix_lengths: BTreeMap<usize, usize>,
    everyone: Clients,
    events: u64,
}

impl Subscriptions {
    pub(super) fn add(&mut self, selector: &Selector, outbox: &Arc<Outbox>) {
        let prefix = selector.literal_prefix().as_bytes();
        let selectors = self.by_prefix.entry(prefix.into()).or_insert_with(|| {
            *self.prefix_lengths.entry(prefix.len()).or_default() += 1;
            HashMap::new()
        });
        selectors.entry(selector.clone()).or_default().add(outbox);
        self.everyone.add(outbox);
    }

    pub(super) fn remove(&mut self, selector: &Selector, outbox: &Arc<Outbox>) {
        let prefix = selector.literal_prefix().as_bytes();
        let Some(selectors) = self.by_prefix.get_mut(prefix) else { return };
        let Some(clients) = selectors.get_mut(selector) else { return };
        self.everyone.remove(outbox);
        clients.remove(outbox);
        if clients.0.is_empty() {
            selectors.remove(selector);
        }
        if selectors.is_empty() {
            self.by_prefix.remove(prefix);
            self.prefix_lengths.entry(prefix.len()).and_modify(|count| *count -= 1);
            self.prefix_lengths.retain(|_, count| *count > 0);
        }
    }

    /// Queues an event, made only if someone wants it, for the subscribers of `topic`. Adds those who
    /// must be woken to `wake`, and returns how many there were in all.
    pub(super) fn deliver(&mut self, topic: &str, content: impl Fn() -> Content, wake: &mut Vec<Arc<Outbox>>) -> usize {
        self.events += 1;
        let prefixes = self.prefix_lengths.keys().map_while(|length| topic.as_bytes().get(..*length));
        let candidates = prefixes.filter_map(|prefix| self.by_prefix.get(prefix)).flatten();
        let mut event = None;
        let matching = candidates.filter(|(selector, _)| selector.matches(topic));
        matching
            .map(|(_, clients)| {
                push(clients, event.get_or_insert_with(|| Arc::new(Event::new(content()))), self.events, wake)
            })
            .sum()
    }

    /// As [`deliver`](Self::deliver), for every client that has a subscription.
    pub(super) fn broadcast(&mut self, content: Content, wake: &mut Vec<Arc<Outbox>>) {
        self.events += 1;
        push(&self.everyone, &Arc::new(Event::new(content)), self.events, wake);
    }
}

fn push(clients: &Clients, event: &Arc<Event>, number: u64, wake: &mut Vec<Arc<Outbox>>) -> usize {
    wake.extend(clients.0.values().map(|(outbox, _)| outbox).filter(|outbox| outbox.push(event, number)).cloned());
    clients.0.len()
}
