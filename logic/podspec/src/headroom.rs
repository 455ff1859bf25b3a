//! Whether a pod fits its node, as the scheduler and the kubelet judge it: by requests, beside those of the others.

use std::collections::BTreeMap;
use std::fmt;

use crate::quantity::format_bytes;
use crate::{Counting, PodFacts, Resource, Resources};

/// What a node has allocatable, less what pods have requested.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headroom {
    resources: Resources,
    /// Bytes by page size.
    hugepages: BTreeMap<u64, u64>,
    /// A pod may have any amount of an extended resource that is not listed.
    extended: BTreeMap<String, u64>,
}

/// All that a pod's spec requests, worked out once for any number of nodes.
pub struct Requests<'a> {
    pub resources: Resources,
    hugepages: BTreeMap<u64, u64>,
    extended: BTreeMap<&'a str, u64>,
}

impl<'a> Requests<'a> {
    pub fn of(pod: &'a PodFacts) -> Self {
        let mut extended = BTreeMap::new();
        for request in pod.device_requests() {
            *extended.entry(request.resource).or_default() += u64::from(request.count);
        }
        Self { resources: pod.requests(&pod.desired), hugepages: pod.hugepages(&pod.desired), extended }
    }

    fn extended(&self, resource: &str) -> u64 {
        self.extended.get(resource).copied().unwrap_or(0)
    }
}

impl Headroom {
    /// Of CPU and memory, which are all that a resize can change.
    pub fn new(allocatable: Resources, requested: Resources) -> Self {
        Self { resources: allocatable.saturating_sub(requested), ..Self::default() }
    }

    /// What a pod that requests `wanted` lacks, which is zero if it fits. It never lacks what it does not request.
    pub fn shortfall(&self, wanted: Resources) -> Resources {
        wanted.saturating_sub(self.resources)
    }

    pub fn left(&self) -> Resources {
        self.resources
    }

    /// The extended resources that are counted.
    pub fn extended_resources(&self) -> impl Iterator<Item = &str> {
        self.extended.keys().map(String::as_str)
    }

    /// Why these requests do not fit, if they do not.
    pub fn refusal<'a>(&'a self, wanted: &Requests) -> Option<impl fmt::Display + use<'a>> {
        let resources = Resource::ALL.map(|it| (Kind::Resource(it), wanted.resources.get(it), self.resources.get(it)));
        let left = |page| self.hugepages.get(page).copied().unwrap_or(0);
        let hugepages = wanted.hugepages.iter().map(|(page, &asked)| (Kind::Hugepages(*page), asked, left(page)));
        let extended = self.extended.iter().map(|(name, &left)| (Kind::Extended(name), wanted.extended(name), left));
        let mut all = resources.into_iter().chain(hugepages).chain(extended);
        let (kind, asked, left) = all.find(|(_, asked, left)| asked > left)?;
        Some(Refusal { kind, asked, left })
    }

    /// Takes what the scheduler counts for a pod that is on the node, whether or not there is room.
    pub fn count(&mut self, pod: &PodFacts, counting: Counting) {
        self.take(&Requests { resources: pod.committed(counting), ..Requests::of(pod) });
    }

    fn take(&mut self, requests: &Requests) {
        self.resources = self.resources.saturating_sub(requests.resources);
        for (&page, &bytes) in &requests.hugepages {
            self.hugepages.entry(page).and_modify(|left| *left = left.saturating_sub(bytes));
        }
        self.extended.iter_mut().for_each(|(name, left)| *left = left.saturating_sub(requests.extended(name)));
    }

    /// Counts an extended resource from now on, with this many more of it.
    pub fn add_extended(&mut self, resource: &str, count: u64) {
        let left = self.extended.entry(resource.into()).or_default();
        *left = left.saturating_add(count);
    }

    /// `hugepages` is bytes by page size.
    pub fn add(&mut self, resources: Resources, hugepages: &BTreeMap<u64, u64>) {
        self.resources = self.resources.saturating_add(resources);
        for (&page, &bytes) in hugepages {
            let left = self.hugepages.entry(page).or_default();
            *left = left.saturating_add(bytes);
        }
    }

    /// Takes a pod's desired requests in place of those that it had. The error is the reason, and then nothing changes.
    pub fn admit(&mut self, pod: &PodFacts, before: Option<&PodFacts>) -> Result<(), String> {
        let (mut room, wanted) = (self.clone(), Requests::of(pod));
        if let Some(had) = before.map(Requests::of) {
            if let Some(name) = self.extended_resources().find(|name| had.extended(name) != wanted.extended(name)) {
                return Err(format!("a resize cannot change its {name}; delete the pod first"));
            }
            room.give_back(&had);
        }
        room.refusal(&wanted).map_or(Ok(()), |refusal| Err(refusal.to_string()))?;
        room.take(&wanted);
        *self = room;
        Ok(())
    }

    /// Gives back what [`admit`](Self::admit) took.
    pub fn release(&mut self, pod: &PodFacts) {
        self.give_back(&Requests::of(pod));
    }

    fn give_back(&mut self, had: &Requests) {
        self.add(had.resources, &had.hugepages);
        self.extended.iter_mut().for_each(|(name, left)| *left = left.saturating_add(had.extended(name)));
    }
}

/// It is put into words only when shown, as a pod may be tried on thousands of nodes.
struct Refusal<'a> {
    kind: Kind<'a>,
    asked: u64,
    left: u64,
}

enum Kind<'a> {
    Resource(Resource),
    /// With the page size in bytes.
    Hugepages(u64),
    Extended(&'a str),
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { asked, left, .. } = *self;
        let (name, [asked, left]) = match self.kind {
            Kind::Resource(resource) => (resource.as_str().into(), [asked, left].map(|it| resource.format(it))),
            Kind::Hugepages(page) => (format!("hugepages-{}", format_bytes(page)), [asked, left].map(format_bytes)),
            Kind::Extended(name) => return write!(f, "it asks for {asked} of {name}, and the node has {left} left"),
        };
        write!(f, "does not fit the node: it requests {name} {asked}, and there is room for {left}")
    }
}
