//! Protobuf for gRPC, with a bound on what a request may swell to.
//!
//! An empty record takes 2 bytes on the wire and over 100 once decoded, so a limit on a message's size is not enough.

use std::{any::TypeId, marker::PhantomData};

use bytes::Buf;
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use tonic::{
    Status,
    codec::{BufferSettings, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

use crate::{
    Error, Reason,
    v1::{
        CommitOffsetsRequest, DeployFunctionRequest, HeartbeatRequest, ProduceRequest, RejectRecordRequest,
        SettleRequest,
    },
};

/// The elements of all the repeated fields of one request, such as records and their headers.
pub const ITEMS_MAX: usize = 100_000;

/// The numbers of the repeated fields that are counted.
const RECORDS: u32 = 3;
const HEADERS: u32 = 3;
const BATCH_IDS: u32 = 8;
const REJECTED: u32 = 7;
const COMMITS: u32 = 2;
const RELEASED: u32 = 2;

pub struct Codec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + Send + 'static, U: Message + Default + Send + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Message + Default + 'static> Decoder for Codec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        let malformed = |error| Status::internal(format!("a message is not valid protobuf: {error}"));
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        let items = count_items::<U>(&bytes).map_err(malformed)?;
        if items > ITEMS_MAX {
            let message = format!(
                "a request with {items} records, headers or other items is over the limit of {ITEMS_MAX}: send fewer"
            );
            return Err(Error::new(Reason::TooLarge, message).into());
        }
        U::decode(bytes).map(Some).map_err(malformed)
    }
}

/// These are the only requests from clients that have repeated fields.
fn count_items<U: 'static>(message: &[u8]) -> Result<usize, DecodeError> {
    let is = |other| TypeId::of::<U>() == other;
    // A packed number ends with the only one of its bytes whose top bit is clear.
    let packed = |numbers: &[u8]| numbers.iter().filter(|&&byte| byte < 0x80).count();
    let headers = |record: &[u8]| sum_fields(record, |number, _| Ok((number == HEADERS).into()));
    if is(TypeId::of::<ProduceRequest>()) {
        sum_fields(message, |number, record| match number {
            RECORDS => Ok(1 + headers(record)?),
            _ => Ok((number == BATCH_IDS).into()),
        })
    } else if is(TypeId::of::<CommitOffsetsRequest>()) {
        sum_fields(message, |number, commit| match number {
            COMMITS => Ok(1 + sum_fields(commit, |_, replayed| Ok(packed(replayed)))?),
            _ => Ok(0),
        })
    } else if is(TypeId::of::<RejectRecordRequest>()) {
        sum_fields(message, |number, record| if number == REJECTED { headers(record) } else { Ok(0) })
    } else if is(TypeId::of::<HeartbeatRequest>()) {
        sum_fields(message, |number, released| Ok(if number == RELEASED { packed(released) } else { 0 }))
    } else if is(TypeId::of::<DeployFunctionRequest>()) || is(TypeId::of::<SettleRequest>()) {
        sum_fields(message, |_, _| Ok(1))
    } else {
        Ok(0)
    }
}

/// Adds up `weight` over the numbers and contents of a message's length-delimited fields.
fn sum_fields(
    mut rest: &[u8],
    weight: impl Fn(u32, &[u8]) -> Result<usize, DecodeError>,
) -> Result<usize, DecodeError> {
    let mut sum = 0;
    while !rest.is_empty() {
        let ((number, kind), mut field) = (decode_key(&mut rest)?, rest);
        skip_field(kind, number, &mut rest, DecodeContext::default())?;
        if kind == WireType::LengthDelimited {
            let length = decode_varint(&mut field)?;
            sum += weight(number, &field[..length as usize])?;
        }
    }
    Ok(sum)
}
