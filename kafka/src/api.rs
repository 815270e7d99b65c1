//! The APIs and their versions, and the frames that carry them. A frame here is what follows its four bytes of size.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes};

use crate::{
    messages::*,
    wire::{Error, Reader, Result, Wire, Writer},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Api {
    pub name: &'static str,
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    flexible_from: i16,
}

pub trait Request: Wire {
    type Response: Wire;
    const API: Api;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub version: i16,
    pub correlation: i32,
    pub client: String,
}

macro_rules! apis {
    ($($key:literal $name:ident($request:ident) -> $response:ident, $versions:expr, flexible $from:expr;)*) => {
        $(impl Request for $request {
            type Response = $response;
            const API: Api = Api { name: stringify!($name), key: $key, versions: $versions, flexible_from: $from };
        })*

        /// All that are advertised.
        pub const APIS: &[Api] = &[$($request::API),*];

        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum AnyRequest {
            $($name($request),)*
        }

        impl AnyRequest {
            fn read(key: i16, reader: &mut Reader) -> Result<Self> {
                match key {
                    $($key => read_body(reader).map(Self::$name),)*
                    _ => Err(Error::Unsupported { key, version: reader.version }),
                }
            }
        }
    };
}

const NEVER: i16 = i16::MAX;

apis! {
    // Versions 0 to 2 are always refused. Some releases of librdkafka do not compress unless they are on offer.
    0 Produce(ProduceRequest) -> ProduceResponse, 0..=13, flexible 9;
    1 Fetch(FetchRequest) -> FetchResponse, 4..=18, flexible 12;
    2 ListOffsets(ListOffsetsRequest) -> ListOffsetsResponse, 1..=11, flexible 6;
    3 Metadata(MetadataRequest) -> MetadataResponse, 0..=13, flexible 9;
    8 OffsetCommit(OffsetCommitRequest) -> OffsetCommitResponse, 2..=10, flexible 8;
    9 OffsetFetch(OffsetFetchRequest) -> OffsetFetchResponse, 1..=10, flexible 6;
    10 FindCoordinator(FindCoordinatorRequest) -> FindCoordinatorResponse, 0..=6, flexible 3;
    11 JoinGroup(JoinGroupRequest) -> JoinGroupResponse, 0..=9, flexible 6;
    12 Heartbeat(HeartbeatRequest) -> HeartbeatResponse, 0..=4, flexible 4;
    13 LeaveGroup(LeaveGroupRequest) -> LeaveGroupResponse, 0..=5, flexible 4;
    14 SyncGroup(SyncGroupRequest) -> SyncGroupResponse, 0..=5, flexible 4;
    15 DescribeGroups(DescribeGroupsRequest) -> DescribeGroupsResponse, 0..=6, flexible 5;
    16 ListGroups(ListGroupsRequest) -> ListGroupsResponse, 0..=5, flexible 3;
    18 ApiVersions(ApiVersionsRequest) -> ApiVersionsResponse, 0..=4, flexible 3;
    19 CreateTopics(CreateTopicsRequest) -> CreateTopicsResponse, 2..=7, flexible 5;
    20 DeleteTopics(DeleteTopicsRequest) -> DeleteTopicsResponse, 1..=6, flexible 4;
    21 DeleteRecords(DeleteRecordsRequest) -> DeleteRecordsResponse, 0..=2, flexible 2;
    22 InitProducerId(InitProducerIdRequest) -> InitProducerIdResponse, 0..=5, flexible 2;
    23 OffsetForLeaderEpoch(EpochRequest) -> EpochResponse, 2..=4, flexible 4;
    32 DescribeConfigs(DescribeConfigsRequest) -> DescribeConfigsResponse, 1..=4, flexible 4;
    33 AlterConfigs(AlterConfigsRequest) -> AlterConfigsResponse, 0..=2, flexible 2;
    37 CreatePartitions(CreatePartitionsRequest) -> CreatePartitionsResponse, 0..=3, flexible 2;
    42 DeleteGroups(DeleteGroupsRequest) -> DeleteGroupsResponse, 0..=3, flexible 2;
    44 IncrementalAlterConfigs(EditConfigsRequest) -> AlterConfigsResponse, 0..=1, flexible 1;
    47 OffsetDelete(OffsetDeleteRequest) -> OffsetDeleteResponse, 0..=0, flexible NEVER;
    60 DescribeCluster(DescribeClusterRequest) -> DescribeClusterResponse, 0..=2, flexible 0;
    68 ConsumerGroupHeartbeat(ConsumerHeartbeatRequest) -> ConsumerHeartbeatResponse, 0..=1, flexible 0;
    69 ConsumerGroupDescribe(ConsumerDescribeRequest) -> ConsumerDescribeResponse, 0..=1, flexible 0;
}

impl AnyRequest {
    /// Also returns how many elements its arrays have.
    ///
    /// A version of `ApiVersions` that is too new comes back without its body, since the client must be told which to use.
    pub fn decode(frame: Bytes) -> Result<(Header, Self, usize)> {
        let reader = &mut Reader::new(frame, 0, false);
        let (key, version, correlation) = (i16::read(reader)?, i16::read(reader)?, i32::read(reader)?);
        let header = Header { version, correlation, client: Option::<String>::read(reader)?.unwrap_or_default() };
        if key == ApiVersionsRequest::API.key && !ApiVersionsRequest::API.versions.contains(&version) {
            return Ok((header, Self::ApiVersions(ApiVersionsRequest::default()), 0));
        }
        reader.version = version;
        Self::read(key, reader).map(|request| (header, request, reader.elements))
    }
}

fn read_body<R: Request>(reader: &mut Reader) -> Result<R> {
    if !R::API.versions.contains(&reader.version) {
        return Err(Error::Unsupported { key: R::API.key, version: reader.version });
    }
    reader.is_flexible = reader.version >= R::API.flexible_from;
    reader.skip_tags()?;
    R::read(reader)
}

/// With its size before it.
pub fn encode_request<R: Request>(header: &Header, request: &R) -> Bytes {
    framed(Writer::new(header.version, false), |writer| {
        [R::API.key, header.version].iter().for_each(|field| field.write(writer));
        header.correlation.write(writer);
        header.client.write(writer);
        writer.is_flexible = header.version >= R::API.flexible_from;
        writer.no_tags();
        request.write(writer);
    })
}

/// With its size before it.
pub fn encode_response<R: Request>(header: &Header, response: &R::Response) -> Bytes {
    framed(Writer::new(header.version, header.version >= R::API.flexible_from), |writer| {
        header.correlation.write(writer);
        if has_tags_in_response_header::<R>() {
            writer.no_tags();
        }
        response.write(writer);
    })
}

/// Also returns its correlation id.
pub fn decode_response<R: Request>(frame: Bytes, version: i16) -> Result<(i32, R::Response)> {
    let reader = &mut Reader::new(frame, version, version >= R::API.flexible_from);
    let correlation = i32::read(reader)?;
    if has_tags_in_response_header::<R>() {
        reader.skip_tags()?;
    }
    let response = R::Response::read(reader)?;
    if reader.bytes.is_empty() { Ok((correlation, response)) } else { Err(Error::Malformed("bytes follow its end")) }
}

/// A client reads the answer to `ApiVersions` before it knows whether the broker has flexible versions.
fn has_tags_in_response_header<R: Request>() -> bool {
    R::API.key != ApiVersionsRequest::API.key
}

fn framed(mut writer: Writer, write: impl FnOnce(&mut Writer)) -> Bytes {
    writer.bytes.put_u32(0);
    write(&mut writer);
    let (size, frame) = writer.bytes.split_at_mut(size_of::<u32>());
    size.copy_from_slice(&(frame.len() as u32).to_be_bytes());
    writer.bytes.freeze()
}
