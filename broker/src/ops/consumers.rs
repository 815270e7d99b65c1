//! What the members of a consumer group ask of it.

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, InspectRequest, MemberRecord, Receipt, Rejection, order::Kind},
    v1::{
        CommitOffsetsRequest, CommitOffsetsResponse, CreateGroupRequest, FetchRequest, GroupKind, HeartbeatRequest,
        HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
        RejectRecordRequest, RejectRecordResponse, Session, fetch_request::From,
    },
};
use cauce_record::limits::RECORD_BYTES_MAX;
use cauce_replication::GroupId;
use cauce_runtime::tidy;
use prost::Message;

use crate::{broker::Broker, controller::bounded, ledger, records};

const NAME_BYTES_MAX: usize = 128;
const SESSION_MS_DEFAULT: u32 = 10_000;
const SESSION_MS_MIN: u32 = 1000;
const SESSION_MS_MAX: u32 = 60 * 60 * 1000;

impl Broker {
    pub async fn join_group(&self, actor: &Actor, request: JoinGroupRequest) -> Result<JoinGroupResponse> {
        let JoinGroupRequest { group, topic, name, session_ms, from } = request;
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Error::invalid(format_args!(
                "a member's name is 1 to {NAME_BYTES_MAX} bytes of text: use its host's, and a UUID"
            )));
        }
        let session_ms = bounded("the session in ms", session_ms, SESSION_MS_DEFAULT, SESSION_MS_MIN, SESSION_MS_MAX)?;
        let kind = GroupKind::Consumers.into();
        // A member must not be told that a topic is gone because this broker has not heard of its successor.
        self.catalog_confirmed().await?;
        let (group, topic) =
            self.provide_group(actor, CreateGroupRequest { name: group, kind, topic, from, retries: None }).await?;
        let member = self.order_group(&group, Kind::Join(MemberRecord { name, topic, session_ms })).await?.member;
        Ok(JoinGroupResponse { session: Some(Session { group_id: group.id, member_id: member, topic_id: topic }) })
    }

    pub async fn heartbeat(&self, request: HeartbeatRequest) -> Result<HeartbeatResponse> {
        Ok(self.order_for(request.session, Kind::Heartbeat(request)).await?.heartbeat.unwrap_or_default())
    }

    pub async fn commit_offsets(&self, request: CommitOffsetsRequest) -> Result<CommitOffsetsResponse> {
        // An offset beyond the end would have the group skip records that are yet to come.
        let mut doubtful = Vec::new();
        for commit in &request.commits {
            let group = self.partition_for(request.session, commit.partition).await?;
            doubtful.extend(
                self.local_bounds(group).is_none_or(|bounds| bounds.end < commit.offset).then_some((group, commit)),
            );
        }
        let requests = doubtful.iter().map(|&(group, _)| InspectRequest { group, offset: None }).collect();
        let ends = self.inspect_all(requests).await?.into_iter().map(|partition| partition.end);
        if let Some(((_, commit), end)) = doubtful.iter().zip(ends).find(|((_, commit), end)| commit.offset > *end) {
            return Err(beyond_end(commit.partition, commit.offset, end));
        }
        self.order_for(request.session, Kind::Commit(request)).await.map(|_| CommitOffsetsResponse {})
    }

    pub async fn reject_record(&self, mut request: RejectRecordRequest) -> Result<RejectRecordResponse> {
        let RejectRecordRequest { session, partition, offset, .. } = request;
        let mut room = self.rejection_room.take(RECORD_BYTES_MAX).await?;
        let fetch = FetchRequest {
            from: Some(From::Offset(offset)),
            bytes_max: 1,
            skip_expired: true,
            ..FetchRequest::default()
        };
        let fetched = self.fetch_from(self.partition_for(session, partition).await?, &fetch).await?;
        if offset >= fetched.end {
            return Err(beyond_end(partition, offset, fetched.end));
        }
        request.error = tidy(&request.error);
        let given = request.record.take().map(|record| records::from_message(record).1);
        let record = match fetched.records.into_iter().find(|record| record.offset == offset) {
            None => given
                .map(|record| record.validate().map(|()| records::to_message(offset, record)))
                .transpose()
                .map_err(Error::invalid)?,
            // A copy, since it shares the memory of its whole batch.
            Some(record) => Some(ledger::decode(record.encode_to_vec().into())?),
        };
        // So that a slow coordinator does not use up the room of other groups.
        let unused = RECORD_BYTES_MAX.saturating_sub(record.as_ref().map_or(0, Message::encoded_len));
        drop(room.split(unused));
        self.order_for(session, Kind::Reject(Rejection { request: Some(request), record }.into()))
            .await
            .map(|_| RejectRecordResponse {})
    }

    pub async fn leave_group(&self, request: LeaveGroupRequest) -> Result<LeaveGroupResponse> {
        self.order_for(request.session, Kind::Leave(request)).await.map(|_| LeaveGroupResponse {})
    }

    async fn order_for(&self, session: Option<Session>, kind: Kind) -> Result<Receipt> {
        self.order_group(&*self.outside_group(given(session)?.group_id).await?, kind).await
    }

    async fn partition_for(&self, session: Option<Session>, partition: u32) -> Result<GroupId> {
        let topic = given(session)?.topic_id;
        self.look_up(|catalog| Ok(catalog.partition((topic, partition))?.group)).await
    }
}

fn given(session: Option<Session>) -> Result<Session> {
    session.ok_or(Error::invalid("the call has no session: give the one from JoinGroup"))
}

fn beyond_end(partition: u32, offset: u64, end: u64) -> Error {
    Error::new(
        Reason::OffsetOutOfRange,
        format_args!("partition {partition} ends at {end}, so nobody has read offset {offset}"),
    )
}
