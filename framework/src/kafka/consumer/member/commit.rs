//! A member's commit in flight.
//!
//! It goes on highmark's own connection to the coordinator, because the broker reads nothing from librdkafka's
//! while a JoinGroup request is pending there. It keeps the member id and the generation that were current when
//! the member owned its partitions, so the broker fences it however late it arrives.

use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::task::JoinHandle;

use crate::client::{Commit, CommitError};
use crate::kafka::consumer::Context;
use crate::kafka::protocol::cluster::{
    Cluster, Committer, Coordinator, MemberIdentity, PartitionResults,
};
use crate::kafka::protocol::error::ProtocolError;
use crate::vocabulary::partition::TopicPartition;

/// The broker's default `offsets.commit.timeout.ms`, for which it may wait for its replicas.
const MIN_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

type CommitResponse = Result<PartitionResults<()>, ProtocolError>;

pub(super) struct CommitOutcome {
    /// One for each commit, in order.
    pub results: Vec<Result<(), CommitError>>,
    /// Whether a commit that was sent has failed.
    pub has_failed: bool,
    /// The commit's member id, if the coordinator has another for the same instance id.
    pub fenced_member_id: Option<String>,
}

/// Dropping it cancels the commit, which the broker may store all the same.
pub(super) struct PendingCommit {
    /// Each partition, and whether it was sent.
    partitions: Vec<(TopicPartition, bool)>,
    request: Option<SentRequest>,
}

struct SentRequest {
    member_id: String,
    response: oneshot::Receiver<CommitResponse>,
    task: JoinHandle<()>,
}

impl PendingCommit {
    /// Refuses, without sending them, the commits that are not `is_owned`, those for a topic that has since
    /// been recreated, and all if there is no `identity`.
    pub fn start(
        context: &Context,
        identity: Option<MemberIdentity>,
        mut commits: Vec<Commit>,
        is_owned: impl Fn(&TopicPartition) -> bool,
    ) -> Self {
        let mut partitions = Vec::with_capacity(commits.len());
        commits.retain(|commit| {
            let is_sent = identity.is_some()
                && is_owned(&commit.partition)
                && !is_topic_recreated(&context.cluster, commit);
            partitions.push((commit.partition.clone(), is_sent));
            is_sent
        });
        let request = identity.filter(|_| !commits.is_empty()).map(|identity| {
            let member_id = identity.get_member_id().to_owned();
            let (sender, response) = oneshot::channel();
            let (coordinator, waker) = (context.coordinator.clone(), context.waker.clone());
            // A third of the session leaves time for another commit before the member's lease lapses.
            let timeout = MIN_COMMIT_TIMEOUT.max(context.config.membership.session_timeout / 3);
            let task = context.cluster.spawn(|cluster| async move {
                let committer = Committer::Member(identity);
                let result = send_commit(&cluster, &coordinator, &committer, &commits, timeout);
                let _ = sender.send(result.await);
                waker.wake();
            });
            SentRequest {
                member_id,
                response,
                task,
            }
        });
        if request.is_none() {
            context.waker.wake_by_ref();
        }
        Self {
            partitions,
            request,
        }
    }

    pub fn get_partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub fn poll_outcome(&mut self) -> Option<CommitOutcome> {
        let response = match self.request.as_mut().map(|it| it.response.try_recv()) {
            None => Ok(PartitionResults::new()),
            Some(Ok(response)) => response,
            Some(Err(TryRecvError::Empty)) => return None,
            Some(Err(TryRecvError::Closed)) => {
                Err(ProtocolError::Transport("the commit task has died".into()))
            }
        };
        let (mut has_failed, mut is_fenced) = (false, false);
        let results = self.partitions.iter().map(|(partition, is_sent)| {
            let result = match &response {
                Ok(results) => results.get(partition).map(Result::as_ref),
                Err(error) => is_sent.then_some(Err(error)),
            };
            let not_owned = || format!("the member no longer has {partition}");
            let result = result.ok_or_else(|| CommitError::Refused(not_owned()))?;
            result.copied().map_err(|error| {
                has_failed = true;
                is_fenced |= matches!(
                    error,
                    ProtocolError::Broker(ResponseError::FencedInstanceId)
                );
                classify_error(error)
            })
        });
        let results = results.collect();
        let fenced_request = self.request.as_ref().filter(|_| is_fenced);
        Some(CommitOutcome {
            results,
            has_failed,
            fenced_member_id: fenced_request.map(|it| it.member_id.clone()),
        })
    }
}

impl Drop for SentRequest {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Retries for `timeout` while the coordinator is moving, loading or unreachable.
async fn send_commit(
    cluster: &Cluster,
    coordinator: &Coordinator,
    committer: &Committer,
    commits: &[Commit],
    timeout: Duration,
) -> CommitResponse {
    let mut last_error = None;
    let attempts = async {
        let mut failure_count = 0;
        loop {
            let error = match coordinator
                .commit_offsets(cluster, committer, commits)
                .await
            {
                Err(error) if is_retriable(&error) => error,
                response => return response,
            };
            (last_error, failure_count) = (Some(error), failure_count + 1);
            tokio::time::sleep(cluster.get_retry_backoff(failure_count)).await;
            if commits.iter().any(|it| is_topic_recreated(cluster, it)) {
                return Err(ResponseError::InconsistentTopicId.into());
            }
        }
    };
    let response = tokio::time::timeout(timeout, attempts).await;
    response.unwrap_or_else(|_| Err(last_error.unwrap_or(ProtocolError::Timeout(timeout))))
}

fn is_topic_recreated(cluster: &Cluster, commit: &Commit) -> bool {
    let current = cluster.get_incarnation(commit.partition.topic());
    current.is_other_topic(commit.incarnation)
}

fn is_retriable(error: &ProtocolError) -> bool {
    match error {
        ProtocolError::Broker(error) => {
            error.is_retriable() || *error == ResponseError::BrokerNotAvailable
        }
        ProtocolError::UnsupportedVersion(_) => false,
        _ => true,
    }
}

/// The member's next heartbeat gets the same error about its membership, and librdkafka then acts on it.
fn classify_error(error: &ProtocolError) -> CommitError {
    use ResponseError::*;
    match error {
        ProtocolError::Broker(OffsetMetadataTooLarge | InvalidCommitOffsetSize) => {
            CommitError::TooLarge
        }
        ProtocolError::Broker(
            UnknownMemberId
            | FencedInstanceId
            | FencedMemberEpoch
            | UnknownTopicOrPartition
            | UnknownTopicId
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | GroupIdNotFound,
        ) => CommitError::Refused(error.to_string()),
        _ => CommitError::Retry(error.to_string()),
    }
}
