//! The endpoints that act on a pool or show handlers' error text. They have no authentication of their own.
//!
//! Each action takes a JSON body, which a form on another site cannot send, and refuses unknown fields, so that
//! a misspelt `topic` does not pause the whole pool.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::Deserialize;

use super::{HUNG, Watched, json};
use crate::engine::Verdict;
use crate::settings::pool::Scope;
use crate::vocabulary::error::ControlError;
use crate::vocabulary::partition::TopicPartition;

/// What the endpoints can do to a pool.
pub(crate) trait Steered: Clone + Send + Sync + 'static {
    fn set_paused(&self, scope: Scope, paused: bool) -> Result<(), ControlError>;
    fn set_verdict(
        &self,
        at: TopicPartition,
        offset: i64,
        verdict: Verdict,
    ) -> Result<(), ControlError>;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedScope {
    topic: Option<String>,
    partition: Option<i32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedRecord {
    topic: String,
    partition: i32,
    offset: i64,
}

pub(crate) fn router<P: Steered + Watched>(group: Arc<str>, pool: P) -> Router {
    let get_diagnosis = |State(pool): State<P>| async move {
        let view = pool.view().ok_or(HUNG);
        view.map(|view| Json(json::status(&group, &view)))
    };
    Router::new()
        // Not `/status`, so that this router can be merged with the read-only one.
        .route("/diagnosis", get(get_diagnosis))
        .route("/pause", pausing::<P>(true))
        .route("/resume", pausing::<P>(false))
        .route("/skip", giving_verdict::<P>(Verdict::Skip))
        .route("/dead-letter", giving_verdict::<P>(Verdict::DeadLetter))
        .with_state(pool)
}

fn pausing<P: Steered>(paused: bool) -> MethodRouter<P> {
    post(
        move |State(pool): State<P>, Json(named): Json<NamedScope>| async move {
            let scope = match (named.topic.as_deref(), named.partition) {
                (None, None) => Scope::Pool,
                (Some(topic), None) => topic.into(),
                (Some(topic), Some(partition @ 0..)) => (topic, partition).into(),
                (_, Some(_)) => {
                    let text = "a partition needs its topic, and a number from 0 up\n";
                    return (StatusCode::UNPROCESSABLE_ENTITY, text.into());
                }
            };
            answer(pool.set_paused(scope, paused))
        },
    )
}

fn giving_verdict<P: Steered>(verdict: Verdict) -> MethodRouter<P> {
    post(
        move |State(pool): State<P>, Json(named): Json<NamedRecord>| async move {
            let partition = TopicPartition::new(named.topic, named.partition);
            answer(pool.set_verdict(partition, named.offset, verdict))
        },
    )
}

fn answer(result: Result<(), ControlError>) -> (StatusCode, String) {
    let Err(error) = result else {
        return (StatusCode::OK, "ok\n".into());
    };
    let code = match error {
        ControlError::UnknownTopic(_) | ControlError::NoSuchRecord(..) => StatusCode::NOT_FOUND,
        _ => StatusCode::CONFLICT,
    };
    (code, format!("{error}\n"))
}
