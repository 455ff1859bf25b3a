//! What a plugin may add to a container that is being created: mounts and variables, and never resources.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Adjustment {
    #[prost(message, repeated, tag = "3")]
    pub mounts: Vec<Mount>,
    #[prost(message, repeated, tag = "4")]
    pub env: Vec<Variable>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    kind: String,
    /// On the host.
    #[prost(string, tag = "3")]
    pub source: String,
    #[prost(string, repeated, tag = "4")]
    pub options: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Variable {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub(crate) struct CreateContainerResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) adjustment: Option<Adjustment>,
}

impl Adjustment {
    pub fn new<'a>(mounts: impl Into<Vec<Mount>>, env: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let env = env.into_iter().map(|(name, value)| Variable { name: name.into(), value }).collect();
        Self { mounts: mounts.into(), env }
    }

    /// An empty reply, which every event takes, if it adds nothing.
    pub(crate) fn into_reply(self) -> Bytes {
        CreateContainerResponse { adjustment: Some(self).filter(|it| *it != Self::default()) }.encode_to_vec().into()
    }
}

impl Mount {
    pub fn read_only(source: &str, destination: &str) -> Self {
        let options = ["bind", "ro", "rprivate", "nosuid", "nodev", "noexec"].map(String::from).into();
        Self { destination: destination.into(), kind: "bind".into(), source: source.into(), options }
    }
}
