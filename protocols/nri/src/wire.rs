//! The protobuf messages of ttrpc and NRI, with only the fields that a hook needs. Others are skipped unread.
//!
//! No message here has a repeated field of messages: two bytes on the wire would take hundreds in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext},
};

pub(crate) const PLUGIN_SERVICE: &str = "nri.pkg.api.v1alpha1.Plugin";
pub(crate) const RUNTIME_SERVICE: &str = "nri.pkg.api.v1alpha1.Runtime";

/// The gRPC status codes in use.
pub(crate) mod code {
    pub(crate) const OK: i32 = 0;
    pub(crate) const UNKNOWN: i32 = 2;
    pub(crate) const INVALID_ARGUMENT: i32 = 3;
    pub(crate) const RESOURCE_EXHAUSTED: i32 = 8;
    pub(crate) const UNIMPLEMENTED: i32 = 12;
}

#[derive(Message)]
pub(crate) struct Request {
    #[prost(string, tag = "1")]
    pub(crate) service: String,
    #[prost(string, tag = "2")]
    pub(crate) method: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub(crate) payload: Bytes,
    #[prost(int64, tag = "4")]
    pub(crate) time_left_ns: i64,
}

#[derive(Message)]
pub(crate) struct Response {
    #[prost(message, optional, tag = "1")]
    pub(crate) status: Option<Status>,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) payload: Bytes,
}

impl Response {
    pub(crate) fn new(result: Result<Bytes, Status>) -> Self {
        match result {
            Ok(payload) => Self { status: Some(Status::default()), payload },
            Err(status) => Self { status: Some(status), payload: Bytes::new() },
        }
    }

    pub(crate) fn into_result(self) -> Result<Bytes, Status> {
        self.status.filter(|status| status.code != code::OK).map_or(Ok(self.payload), Err)
    }
}

/// Why a call failed.
#[derive(Clone, PartialEq, Eq, Message)]
#[cfg_attr(not(feature = "scripted"), expect(unreachable_pub, reason = "only the scripted runtime exports it"))]
pub struct Status {
    /// As in gRPC.
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Message)]
pub(crate) struct RegisterRequest {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) index: String,
}

#[derive(Message)]
pub(crate) struct ConfigureRequest {
    #[prost(string, tag = "2")]
    pub(crate) runtime_name: String,
    #[prost(string, tag = "3")]
    pub(crate) runtime_version: String,
    #[prost(int64, tag = "5")]
    pub(crate) request_timeout_ms: i64,
}

#[derive(Message)]
pub(crate) struct ConfigureResponse {
    #[prost(int32, tag = "2")]
    pub(crate) events: i32,
}

/// Its pods and containers are read one at a time, with [`occurrences`].
#[derive(Message)]
pub(crate) struct SynchronizeRequest {
    #[prost(bool, tag = "3")]
    pub(crate) more: bool,
}

impl SynchronizeRequest {
    pub(crate) const PODS: u32 = 1;
    pub(crate) const CONTAINERS: u32 = 2;
}

#[derive(Message)]
pub(crate) struct SynchronizeResponse {
    #[prost(bool, tag = "2")]
    pub(crate) more: bool,
}

/// The request of every method that is named for its event.
#[derive(Message)]
pub(crate) struct EventRequest {
    /// A [`Sandbox`], still encoded.
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub(crate) pod: Option<Bytes>,
    /// A [`Container`], still encoded.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub(crate) container: Option<Bytes>,
    /// In UpdateContainer only.
    #[prost(message, optional, tag = "3")]
    pub(crate) new_resources: Option<Resources>,
}

#[derive(Message)]
pub(crate) struct StateChange {
    #[prost(int32, tag = "1")]
    pub(crate) event: i32,
    /// A [`Sandbox`], still encoded.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub(crate) pod: Option<Bytes>,
    /// A [`Container`], still encoded.
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub(crate) container: Option<Bytes>,
}

#[derive(Message)]
pub(crate) struct Sandbox {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) name: String,
    #[prost(string, tag = "3")]
    pub(crate) uid: String,
    #[prost(string, tag = "4")]
    pub(crate) namespace: String,
}

/// The rest of a [`Sandbox`], decoded from the same bytes when it is wanted.
#[derive(Message)]
pub(crate) struct SandboxAnnotations {
    #[prost(btree_map = "string, string", tag = "6")]
    pub(crate) annotations: BTreeMap<String, String>,
}

impl SandboxAnnotations {
    pub(crate) const FIELD: u32 = 6;
}

/// Its environment is read with [`occurrences`].
#[derive(Message)]
pub(crate) struct Container {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) sandbox_id: String,
    #[prost(string, tag = "3")]
    pub(crate) name: String,
    #[prost(int32, tag = "4")]
    pub(crate) state: i32,
    /// Lists of OCI hooks, still encoded. Empty lists take no bytes.
    #[prost(bytes = "bytes", tag = "10")]
    pub(crate) hooks: Bytes,
    #[prost(message, optional, tag = "11")]
    pub(crate) linux: Option<LinuxContainer>,
    #[prost(message, optional, tag = "20")]
    pub(crate) cdi_devices: Option<AtLeastOne>,
}

impl Container {
    pub(crate) const ENV: u32 = 8;

    pub(crate) const PAUSED: i32 = 2;
    pub(crate) const RUNNING: i32 = 3;
}

#[derive(Message)]
pub(crate) struct LinuxContainer {
    #[prost(message, optional, tag = "2")]
    pub(crate) devices: Option<AtLeastOne>,
    /// [`Resources`], still encoded.
    #[prost(bytes = "bytes", tag = "3")]
    pub(crate) resources: Bytes,
}

/// Stands for a repeated field of which only the presence matters. Protobuf merges all its entries into this one.
#[derive(Message)]
pub(crate) struct AtLeastOne {}

/// Its hugepage limits and its `unified` map are read with [`occurrences`].
#[derive(Message)]
pub(crate) struct Resources {
    #[prost(message, optional, tag = "1")]
    pub(crate) memory: Option<Memory>,
    #[prost(message, optional, tag = "2")]
    pub(crate) cpu: Option<Cpu>,
}

impl Resources {
    pub(crate) const HUGEPAGE_LIMITS: u32 = 3;
    pub(crate) const UNIFIED: u32 = 6;
}

#[derive(Message)]
pub(crate) struct Memory {
    #[prost(message, optional, tag = "1")]
    pub(crate) limit: Option<Number>,
    /// Memory and swap together, as cgroup v1 counts.
    #[prost(message, optional, tag = "3")]
    pub(crate) swap: Option<Number>,
}

#[derive(Message)]
pub(crate) struct Cpu {
    #[prost(message, optional, tag = "1")]
    pub(crate) shares: Option<Number>,
    #[prost(message, optional, tag = "2")]
    pub(crate) quota: Option<Number>,
    #[prost(message, optional, tag = "3")]
    pub(crate) period: Option<Number>,
    #[prost(string, tag = "6")]
    pub(crate) cpus: String,
    #[prost(string, tag = "7")]
    pub(crate) mems: String,
}

#[derive(Message)]
pub(crate) struct HugepageLimit {
    /// As in the name of a cgroup file, such as `2MB`.
    #[prost(string, tag = "1")]
    pub(crate) page_size: String,
    #[prost(uint64, tag = "2")]
    pub(crate) bytes: u64,
}

/// One entry of `unified`: a cgroup file, and the text to write to it.
#[derive(Message)]
pub(crate) struct UnifiedEntry {
    #[prost(string, tag = "1")]
    pub(crate) file: String,
    #[prost(string, tag = "2")]
    pub(crate) text: String,
}

/// NRI's wrapper of an optional number. The signed and the unsigned one are the same on the wire.
#[derive(Message)]
pub(crate) struct Number {
    #[prost(int64, tag = "1")]
    pub(crate) value: i64,
}

/// Zero, like an absent value, says nothing, and a negative one means no limit.
pub(crate) fn positive(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|number| *number > 0)
}

/// The still encoded entries of a repeated field of messages. They share the memory of `message`.
pub(crate) fn occurrences(mut message: Bytes, field: u32) -> impl Iterator<Item = Result<Bytes, DecodeError>> {
    let mut next = move || {
        while !message.is_empty() {
            let (tag, wire_type) = encoding::decode_key(&mut message)?;
            if tag == field {
                let mut entry = Bytes::new();
                encoding::bytes::merge(wire_type, &mut entry, &mut message, DecodeContext::default())?;
                return Ok(Some(entry));
            }
            encoding::skip_field(wire_type, tag, &mut message, DecodeContext::default())?;
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
