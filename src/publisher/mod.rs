//! The [`Publisher`] trait, and what it must guarantee.

mod context;
mod guard;
mod update;

use std::error::Error;
use std::fmt;

use async_trait::async_trait;

pub use self::context::PublisherContext;
pub(crate) use self::guard::Guard;
pub use self::update::Update;
use crate::properties::Property;
use crate::state::State;
use crate::value::Change;

/// A destination for one service's topics.
///
/// Each service gets its own instance and calls one method at a time, so a publisher needs no
/// ordering of its own. A slow, failing or panicking publisher delays no other. The gateway drops a
/// call that outlasts `batchTimeoutSeconds`, or a listing that finds nothing for that long, and counts
/// it as failed.
///
/// Only [`publish`](Self::publish) is required. A publisher that wraps another returns it from
/// [`wrapped`](Self::wrapped), and the other methods then forward to it.
///
/// ```
/// use redflect::{Change, PublishError, Publisher, Rejection, Update, async_trait};
///
/// struct Printer;
///
/// #[async_trait]
/// impl Publisher for Printer {
///     async fn publish(&self, updates: &[Update]) -> Result<Vec<Rejection>, PublishError> {
///         for update in updates {
///             match update.change() {
///                 Change::Set(value) => println!("{}: {} bytes", update.topic(), value.payload().len()),
///                 _ => println!("{}: no value", update.topic()),
///             }
///         }
///         Ok(Vec::new())
///     }
/// }
/// ```
#[async_trait]
pub trait Publisher: Send + Sync + 'static {
    /// Applies `updates` to the destination, keeping the order of those that share a topic.
    ///
    /// Return `Ok` only once the destination has acknowledged every update that is not rejected:
    /// the gateway then forgets them. After an `Err` it sends them, or newer ones, again, so
    /// publishing an update twice must be harmless.
    ///
    /// Reject an update that can never succeed, so that it does not hold up the others.
    async fn publish(&self, updates: &[Update]) -> Result<Vec<Rejection>, PublishError>;

    /// The publisher that this one passes updates on to.
    fn wrapped(&self) -> Option<&dyn Publisher> {
        None
    }

    /// Chooses the topics of a key, given the `topic` that it would have otherwise.
    ///
    /// This must be a pure function: the gateway uses it for values, for removals, and to recognise
    /// orphans. It applies a wrapped publisher's routing to the result by itself.
    fn route(&self, key: &[u8], topic: &str) -> Route {
        let _ = (key, topic);
        Route::Unchanged
    }

    /// Whether this publisher implements `property`. A config that asks for one that it does not is
    /// refused.
    fn honours(&self, property: Property) -> bool {
        self.wrapped().is_some_and(|inner| inner.honours(property))
    }

    /// Makes sure that the destination is reachable, and returns the number of the session with it.
    ///
    /// Called before anything is published, after each failure, and about once a second, so it should be
    /// cheap while all is well. Return a new number whenever the destination may have forgotten
    /// what it held, as after a reconnect; the gateway then publishes everything again.
    async fn connect(&self) -> Result<u64, PublishError> {
        match self.wrapped() {
            Some(inner) => inner.connect().await,
            None => Ok(0),
        }
    }

    /// Adds to `listing` every topic that the destination retains for this service, and no others.
    ///
    /// Called at the start of each session. The gateway removes the listed topics whose keys are
    /// gone or are no longer routed there. `redflect verify` calls it without `connect`, beside a
    /// running gateway, so it must not disturb that one's session.
    async fn list(&self, listing: &mut Listing<'_>) -> Result<(), PublishError> {
        match self.wrapped() {
            Some(inner) => inner.list(listing).await,
            None => {
                listing.mark_unsupported();
                Ok(())
            }
        }
    }

    /// Tells the destination's consumers how far they can trust the topics.
    ///
    /// Called in order with `publish`: by [`State::Live`], all that made it so has been published.
    async fn announce(&self, state: State) -> Result<(), PublishError> {
        match self.wrapped() {
            Some(inner) => inner.announce(state).await,
            None => Ok(()),
        }
    }

    /// Tries the destination for `redflect check --connect`. Like `list`, it is called without
    /// `connect`, and must change nothing.
    async fn probe(&self) -> Result<(), PublishError> {
        match self.wrapped() {
            Some(inner) => inner.probe().await,
            None => Ok(()),
        }
    }

    /// Called last, when the service stops cleanly.
    async fn close(&self) {
        if let Some(inner) = self.wrapped() {
            inner.close().await;
        }
    }
}

/// Where a key is published.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// To the topic that was offered.
    Unchanged,
    /// To these topics: none drops the key, several duplicate it. No two keys may share a topic.
    To(Vec<String>),
}

/// Applies the routing of `publisher`, then that of each publisher that it wraps.
pub(crate) fn route_through(publisher: &dyn Publisher, key: &[u8], topic: &str, found: &mut dyn FnMut(&str)) {
    let mut onward = |topic: &str| match publisher.wrapped() {
        Some(inner) => route_through(inner, key, topic, found),
        None => found(topic),
    };
    match publisher.route(key, topic) {
        Route::Unchanged => onward(topic),
        Route::To(topics) => topics.iter().for_each(|topic| onward(topic)),
    }
}

/// An update that the destination will never take.
///
/// It is logged and counted. In place of a rejected value the gateway publishes
/// [`Change::Skipped`], once, so that the topic does not keep an older one.
#[derive(Clone, Debug)]
pub struct Rejection {
    index: usize,
    reason: String,
    too_large: bool,
}

impl Rejection {
    /// Rejects the update at `index` in the batch.
    pub fn new(index: usize, reason: impl Into<String>) -> Self {
        Self { index, reason: reason.into(), too_large: false }
    }

    /// Rejects the update at `index` because its value is over the destination's limit.
    pub fn too_large(index: usize) -> Self {
        Self { index, reason: "the value is over the destination's size limit".into(), too_large: true }
    }

    /// The update's position in the batch.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Why it was rejected.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.too_large
    }
}

/// A failure that trying again may mend. Its text is logged, so keep secrets out of it.
///
/// Whatever implements [`Error`] converts into it with `?`.
#[derive(Debug)]
pub struct PublishError(String);

impl PublishError {
    /// An error with this text.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl<E: Error> From<E> for PublishError {
    fn from(error: E) -> Self {
        Self(crate::telemetry::with_causes(&error))
    }
}

impl fmt::Display for PublishError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

type OnRetained<'a> = dyn FnMut(&str, &[u8], Option<Change>) + Send + 'a;

/// Receives a destination's topics one by one, so that a large listing is never held whole.
pub struct Listing<'a> {
    found: Box<OnRetained<'a>>,
    wants_values: bool,
    supported: bool,
    guard: Option<&'a Guard>,
}

impl<'a> Listing<'a> {
    /// A listing that passes the arguments of each [`add`](Self::add) to `found`.
    pub fn new(wants_values: bool, found: impl FnMut(&str, &[u8], Option<Change>) + Send + 'a) -> Self {
        Self { found: Box::new(found), wants_values, supported: true, guard: None }
    }

    /// Has `guard` wait for as long as the listing makes progress.
    pub(crate) fn watched_by(self, guard: &'a Guard) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// For a destination that is being read, although there is nothing to add yet.
    pub(crate) fn note_progress(&self) {
        self.guard.iter().for_each(|guard| guard.note_progress());
    }

    /// Whether values are needed. Finding orphans takes only topics and keys.
    pub fn wants_values(&self) -> bool {
        self.wants_values
    }

    /// Reports a topic, its Redis key and, if wanted, what was last published to it. Reporting a
    /// topic twice is harmless.
    pub fn add(&mut self, topic: &str, key: &[u8], content: Option<Change>) {
        self.note_progress();
        (self.found)(topic, key, content);
    }

    /// Says that the destination cannot be read back, which differs from holding nothing.
    pub fn mark_unsupported(&mut self) {
        self.supported = false;
    }

    pub(crate) fn is_supported(&self) -> bool {
        self.supported
    }
}

impl fmt::Debug for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("wants_values", &self.wants_values).finish_non_exhaustive()
    }
}
