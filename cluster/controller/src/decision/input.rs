//! What a decision is made from.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::policy::Policy;
use crate::prometheus::readings::Readings;
use crate::selected_pod::SelectedPod;
use crate::version::Version;

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) now: Timestamp,
    pub(crate) policy: &'a Policy,
    pub(crate) pods: &'a [Arc<SelectedPod>],
    pub(crate) readings: &'a Readings,
    /// By pod UID, whatever else claims to size the pod.
    pub(crate) rivals: &'a HashMap<String, String>,
    pub(crate) version: Version,
}
