//! Reading topics over plain HTTP: one, many, or a stream of server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::{ApiError, App, HEARTBEAT};
use crate::hub::{Framing, Session, Walk, parse_selectors};
use crate::selector::Selector;

/// The `id` in the `snapshot` and `synced` of an event stream, which has just one subscription.
const STREAM_ID: &str = "events";

type Parameters = Result<Query<Vec<(String, String)>>, QueryRejection>;

fn selectors(parameters: Parameters) -> Result<Arc<[Selector]>, ApiError> {
    let texts: Vec<_> = parameters?.0.into_iter().filter(|(name, _)| name == "select").map(|(_, text)| text).collect();
    Ok(parse_selectors(&texts)?)
}

pub(super) async fn one(
    State(app): State<Arc<App>>,
    topic: Result<Path<String>, PathRejection>,
) -> Result<impl IntoResponse, ApiError> {
    let event = app.hub.get(&topic?.0).ok_or_else(|| ApiError::not_found("there is no such topic"))?;
    let mut body = Vec::new();
    event.write(&mut body);
    body.push(b'\n');
    Ok(([(header::CONTENT_TYPE, "application/json")], body))
}

pub(super) async fn list(State(app): State<Arc<App>>, parameters: Parameters) -> Result<Response, ApiError> {
    let mut walk = Walk::new(selectors(parameters)?);
    Ok(json_lines(move |lines| {
        for event in app.hub.advance(&mut walk) {
            event.write(lines);
            lines.push(b'\n');
        }
        !walk.is_done()
    }))
}

/// Streams what `write_some` appends, at the client's pace, for as long as it says that there is more.
pub(super) fn json_lines(write_some: impl FnMut(&mut Vec<u8>) -> bool + Send + 'static) -> Response {
    let chunks = stream::unfold(Some(write_some), async |write_some| {
        let (mut write_some, mut lines) = (write_some?, Vec::new());
        tokio::task::coop::consume_budget().await;
        let more = write_some(&mut lines);
        Some((lines, more.then_some(write_some)))
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks.map(Ok::<_, Infallible>)))
        .into_response()
}

pub(super) async fn events(State(app): State<Arc<App>>, parameters: Parameters) -> Result<impl IntoResponse, ApiError> {
    let mut session = Session::new(app.hub.clone());
    session.subscribe(STREAM_ID, selectors(parameters)?)?;
    let frames = stream::unfold(Some(session), async |session| {
        let mut session = session?;
        match timeout(HEARTBEAT, session.next_frame(Framing::ServerSentEvents)).await {
            Ok(Ok(frame)) => Some((frame, Some(session))),
            Err(_) => Some((b":\n\n".to_vec(), Some(session))),
            Ok(Err(closed)) => {
                session.refuse(None, &closed.refusal());
                Some((session.next_frame(Framing::ServerSentEvents).await.ok()?, None))
            }
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-store"),
        // Keeps nginx from holding events back.
        (header::HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(frames.map(Ok::<_, Infallible>))))
}
