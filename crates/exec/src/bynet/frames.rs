//! Puts messages, rows and errors into frames, and takes them out again.

use amphora_core::{Error, Result};
use amphora_proto::bynet::Frame;
use amphora_proto::ipc;
use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lone_row;

/// A batch of rows, encoded only if it has to leave the process.
#[derive(Clone, Debug)]
pub enum Packet {
    Decoded(RecordBatch),
    Encoded(Bytes),
}

impl Packet {
    pub fn encode(self) -> Result<Bytes> {
        match self {
            Self::Decoded(batch) => lone_row::encode(&batch).map_or_else(|| ipc::encode(&batch), Ok),
            Self::Encoded(bytes) => Ok(bytes),
        }
    }

    pub fn decode(self) -> Result<RecordBatch> {
        match self {
            Self::Decoded(batch) => Ok(batch),
            Self::Encoded(bytes) => lone_row::decode(&bytes).unwrap_or_else(|| ipc::decode(bytes)),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Decoded(batch) => crate::spool::size_bytes(batch),
            Self::Encoded(bytes) => bytes.len(),
        }
    }

    pub fn from_frame(frame: Frame) -> Result<Self> {
        Ok(Self::Encoded(succeeded(frame)?.rows))
    }
}

pub fn frame(message: &impl Serialize) -> Frame {
    match postcard::to_stdvec(message) {
        Ok(bytes) => Frame { message: bytes.into(), ..Frame::default() },
        Err(cause) => failure(&Error::internal(format!("could not encode a message: {cause}"))),
    }
}

pub fn failure(error: &Error) -> Frame {
    // An error is only strings and numbers, which always encode.
    Frame { error: postcard::to_stdvec(error).unwrap_or_else(|_| vec![u8::MAX]).into(), ..Frame::default() }
}

/// The frame's message, or the error that it carries.
pub fn message_of<T: DeserializeOwned>(frame: &Frame) -> Result<T> {
    if frame.error.is_empty() { decode(&frame.message) } else { Err(decode(&frame.error)?) }
}

pub fn packets_to_frames(packets: impl Stream<Item = Result<Packet>>) -> impl Stream<Item = Frame> {
    packets.map(|packet| match packet.and_then(Packet::encode) {
        Ok(rows) => Frame { rows, ..Frame::default() },
        Err(error) => failure(&error),
    })
}

fn succeeded(frame: Frame) -> Result<Frame> {
    if frame.error.is_empty() { Ok(frame) } else { Err(decode(&frame.error)?) }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| {
        Error::internal(format!("could not decode a message from another node: {cause}"))
            .with_hint("Check that every node runs the same version of Amphora.")
    })
}
