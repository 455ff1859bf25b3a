//! One search among the free CPUs, for all that some members of a pod lack.

use numapod_topology::CpuSet;

use crate::draft::{Draft, Member};
use crate::geometry::Geometry;
use crate::pick::siblings;
use crate::search::{Choice, Query, Search, Want};

impl Draft<'_> {
    pub(crate) fn or_undo<T, E>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let before = (self.exclusive.clone(), self.pool.clone());
        work(self).inspect_err(|_| (self.exclusive, self.pool) = before)
    }

    /// A pod that is beside nothing goes to `home` if it can. If it fails, the draft is as it was.
    pub(crate) fn take(&mut self, members: &[Member], query: Query, home: &CpuSet) -> Option<Choice> {
        let geometry = self.geometry;
        let search = |draft: &mut Self| {
            // The threads that complete the pod's own cores are the nearest of all.
            let completed = draft.complete_cores(members, query.available);
            let (available, beside) = (query.available - &completed, query.beside | &completed);
            let query = Query { available: &available, want: &draft.want(members), beside: &beside, ..query };

            let given_up = &geometry.with_siblings(&draft.spare) & &available;
            let choice = (!given_up.is_empty() && (home.is_empty() || given_up.is_subset(home)))
                .then(|| Search::new(geometry, Query { available: &given_up, ..query }).run())
                .flatten()
                .filter(|choice| choice.domains.len() <= geometry.domains_of(&beside).len().max(1))
                .or_else(|| if beside.is_empty() { arrive(geometry, query, home) } else { extend(geometry, query) });
            choice.inspect(|choice| draft.distribute(members, &choice.cpus)).ok_or(())
        };
        self.or_undo(search).ok()
    }

    fn complete_cores(&mut self, members: &[Member], available: &CpuSet) -> CpuSet {
        let mut taken = CpuSet::new();
        for &member in members {
            let want = self.want_for(member, self.lacking(member));
            let source = want.eligible(&self.geometry.machine, &(available - &taken));
            let cpus = siblings(self.geometry, self.own(member), &source, want.cpus);
            self.give(member, &cpus);
            taken |= &cpus;
        }
        taken
    }
}

fn arrive(geometry: &Geometry, query: Query, home: &CpuSet) -> Option<Choice> {
    if home.is_empty() {
        return Search::new(geometry, query).run();
    }
    let at_home = query.available & home;
    let choice = Search::new(geometry, Query { available: &at_home, ..query }).run();
    if choice.is_some() || query.single_node {
        return choice;
    }
    extend(geometry, Query { beside: &query.want.eligible(&geometry.machine, &at_home), ..query })
}

/// Uses up the domains of `beside` before any other, whole cores or not.
fn extend(geometry: &Geometry, query: Query) -> Option<Choice> {
    let own_nodes = geometry.cpus_of(&geometry.domains_of(query.beside));
    let local = query.want.eligible(&geometry.machine, &(query.available & &own_nodes));
    let is_enough = local.count() + query.want.singles >= query.want.cpus;
    if is_enough || !query.want.whole.is_empty() {
        // The rest of the machine is worth sorting only if the pod's own domains will not do.
        let own = Query { available: &(query.available & &own_nodes), single_node: true, ..query };
        let on_own = (is_enough && !own_nodes.is_empty()).then(|| Search::new(geometry, own).run());
        return on_own.flatten().or_else(|| Search::new(geometry, query).run());
    }
    let (available, beside) = (query.available - &local, query.beside | &local);
    let want = Want { cpus: query.want.cpus - local.count(), ..query.want.clone() };
    let mut choice =
        Search::new(geometry, Query { available: &available, want: &want, beside: &beside, ..query }).run()?;
    choice.cpus |= &local;
    Some(choice)
}
