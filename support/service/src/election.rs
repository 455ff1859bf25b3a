//! Leader election by Lease, with the timing of Kubernetes' own controllers.
//!
//! Clocks need not agree: a lease has run out when it has not changed for its duration by this process's own clock,
//! and the leader gives up sooner than that. A leader can still stall past both, so what it writes must name the
//! resource version that it read.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{Api, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub struct Elector {
    leases: Api<Lease>,
    name: &'static str,
    identity: String,
    duration: Duration,
    /// The lease as last read, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Elector {
    /// For the Lease of this name in the client's default namespace. No other replica may have the same `identity`.
    pub fn new(client: kube::Client, name: &'static str, identity: String, duration: Duration) -> Self {
        Self { leases: Api::default_namespaced(client), name, identity, duration, seen: None }
    }

    fn retry_period(&self) -> Duration {
        self.duration * 2 / 15
    }

    fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    /// Waits to become the leader. Returns the time until which that is certain.
    pub async fn acquire(&mut self) -> Instant {
        loop {
            let until = Instant::now() + self.renew_deadline();
            match timeout_at(until, self.claim()).await {
                Ok(Ok(true)) => return until,
                Ok(Ok(false)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot take the Lease"),
                Err(_) => tracing::warn!("cannot take the Lease: the API server does not answer"),
            }
            sleep(self.retry_period()).await;
        }
    }

    /// Renews the lease, and returns once it may be someone else's.
    pub async fn hold(&mut self, mut until: Instant) {
        loop {
            let renewal = async {
                sleep(self.retry_period()).await;
                (Instant::now(), self.claim().await)
            };
            match timeout_at(until, renewal).await {
                Ok((started, Ok(true))) => until = started + self.renew_deadline(),
                Ok((_, Err(error))) => tracing::warn!(%error, "cannot renew the Lease"),
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// Lets the next leader start at once. If this fails, it waits for the lease to run out.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.leases.get_opt(self.name).await?.unwrap_or_default();
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(&self.identity) {
                self.leases.replace(self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(self.retry_period(), release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the Lease");
        }
    }

    /// Takes or renews the lease, unless another replica holds it.
    async fn claim(&mut self) -> Result<bool, kube::Error> {
        let found = self.leases.get_opt(self.name).await?;
        let old = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let since = self.seen.take().filter(|(seen, _)| *seen == old).map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((old.clone(), since));

        let holder = old.holder_identity.as_deref().unwrap_or_default();
        let duration =
            old.lease_duration_seconds.and_then(|it| it.try_into().ok()).map_or(self.duration, Duration::from_secs);
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = LeaseSpec { renew_time: now.clone(), ..old.clone() };
        if holder != self.identity {
            if !holder.is_empty() && since.elapsed() < duration {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now;
            spec.lease_duration_seconds = Some(self.duration.as_secs().try_into().unwrap_or(i32::MAX));
            spec.lease_transitions = Some(old.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        let parameters = PostParams::default();
        match found {
            Some(lease) => self.leases.replace(self.name, &parameters, &Lease { spec: Some(spec), ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.to_owned()), ..ObjectMeta::default() };
                self.leases.create(&parameters, &Lease { metadata, spec: Some(spec) }).await?
            }
        };
        Ok(true)
    }
}
