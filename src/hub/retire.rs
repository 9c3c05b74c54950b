//! Clears away what a service that has stopped left in the hub.

use std::sync::Arc;

use serde_json::json;

use super::event::Content;
use super::publisher::Wake;
use super::{Hub, HubPublisher};
use crate::publisher::{Publisher, Update};
use crate::state::State;
use crate::value::Change;

impl Hub {
    /// Removes the service's topics, except those of keys that are `kept`. The service must not be running.
    pub(crate) async fn remove_topics(self: &Arc<Self>, service: &str, kept: impl Fn(&[u8]) -> bool) {
        let (publisher, mut after) = (HubPublisher::new(self.clone(), service.into()), None);
        loop {
            let unwanted = self.retained_by(service, &mut after).into_iter().filter(|(_, key, _)| !kept(key));
            let removals: Vec<_> = unwanted.map(|(topic, key, _)| Update::new(key, &topic, Change::Removed)).collect();
            // The hub refuses nothing.
            let _ = publisher.publish(&removals).await;
            if after.is_none() {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// The last status says `live`, so that a client which knows nothing of `removed` does not go on
    /// doubting its topics for a service that is gone.
    pub(crate) fn forget_state(&self, service: &str) {
        let mut wake = Wake::default();
        let inner = &mut *self.inner.lock();
        if inner.states.remove(service).is_some() {
            let status = json!({ "op": "status", "service": service, "state": State::Live, "removed": true });
            inner.subscriptions.broadcast(Content::Reply(status.to_string()), &mut wake.0);
        }
    }
}
