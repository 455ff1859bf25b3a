//! The DRA claims of a pod, and which of its containers use them.

use k8s_openapi::api::core::v1::{Pod, PodResourceClaim, PodSpec};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceClaim {
    /// Of the ResourceClaim object, in the pod's namespace.
    pub name: String,
    /// Each container that names it, with the one request that it chose, if it did.
    users: Vec<(String, Option<String>)>,
}

impl ResourceClaim {
    /// The containers that get the device which was allocated for `request`. With none, it is the whole pod's, as a
    /// network device is.
    pub fn containers<'a>(&'a self, request: &'a str) -> impl Iterator<Item = &'a str> {
        // A result names an alternative as `request/alternative`, and a container names only the request.
        let main = request.split('/').next();
        let users = self.users.iter().filter(move |(_, chosen)| chosen.is_none() || chosen.as_deref() == main);
        users.map(|(container, _)| container.as_str())
    }

    /// A claim from a template counts once it has been made, which is before the pod is scheduled.
    pub(crate) fn all_of(pod: &Pod, spec: &PodSpec) -> Vec<Self> {
        let status = pod.status.as_ref();
        let object_of = |claim: &PodResourceClaim| {
            let mut made = status.into_iter().flat_map(|status| status.resource_claim_statuses.iter().flatten());
            claim
                .resource_claim_name
                .clone()
                .or_else(|| made.find(|it| it.name == claim.name)?.resource_claim_name.clone())
        };
        let users_of = |claim: &PodResourceClaim| {
            let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
            let uses = containers.flat_map(|container| {
                let uses = container.resources.iter().flat_map(|resources| resources.claims.iter().flatten());
                uses.filter(|it| it.name == claim.name)
                    .map(|it| (container.name.clone(), it.request.clone().filter(|request| !request.is_empty())))
            });
            uses.collect()
        };
        let listed = spec.resource_claims.iter().flatten();
        let listed = listed.filter_map(|claim| Some(Self { name: object_of(claim)?, users: users_of(claim) }));
        // The scheduler makes this one for the extended resources that a DRA driver serves.
        let extended = status.and_then(|status| status.extended_resource_claim_status.as_ref()).map(|claim| {
            let users = claim.request_mappings.iter();
            let users = users.map(|it| (it.container_name.clone(), Some(it.request_name.clone()))).collect();
            Self { name: claim.resource_claim_name.clone(), users }
        });
        listed.chain(extended).collect()
    }
}
