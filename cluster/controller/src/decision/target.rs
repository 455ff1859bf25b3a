//! The next size of one resource, and the pod's own reasons against it.

use numapod_podspec::{PodSize, Qos, Resource, Rules};

use super::evaluation::PodEvaluation;
use super::room::Room;
use super::trend::{Direction, Trigger};
use crate::crd::Size;
use crate::policy::Bounds;
use crate::selected_pod::Part;

const ONE_CPU: u64 = 1000;
const MEBIBYTE: u64 = 1 << 20;

/// What decides whether each container runs on exclusive CPUs, the pod pool or the node pool.
#[derive(PartialEq)]
struct Roles {
    exclusive: Vec<String>,
    has_whole_budget: bool,
}

impl PodEvaluation<'_> {
    /// `from` with the trigger's resource one step on. `None` if it is as far as it should go; an error says what is
    /// in the way.
    pub(super) fn target(&self, from: Size, trigger: &Trigger, room: &Room) -> Result<Option<Size>, String> {
        let (facts, resource) = (&self.pod.facts, trigger.resource);
        let Some(bounds) = self.policy.bounds(resource) else { return Ok(None) };
        let Some(current) = from.request(resource).filter(|&request| request > 0) else {
            return match trigger.direction {
                Direction::Shrink => Ok(None),
                Direction::Grow if facts.qos == Qos::BestEffort => {
                    Err("a request would change the pod's QoS class from BestEffort; set one in its template".into())
                }
                Direction::Grow => Err("there is no request, and one that is added could never be rolled back".into()),
            };
        };
        let at = |request| {
            let limit = from.limit(resource).map(|limit| scaled_limit(resource, limit, current, request));
            from.with(resource, Some(request), limit)
        };
        let request = match resource {
            Resource::Cpu => self.cpu_step(current, trigger.direction, bounds, at)?,
            Resource::Memory => step(current, trigger.direction, bounds),
        };
        let Some(request) = request else { return Ok(None) };
        if trigger.direction == Direction::Shrink {
            let mut floor = trigger.floor;
            if resource == Resource::Memory {
                floor = floor.max(self.memory_floor().ok_or("the working set is unknown; is the agent scraped?")?);
            }
            if (request as f64) < floor {
                return Ok(None);
            }
        }

        let to = at(request);
        let whole = self.part.resized(facts, to);
        self.check_pod(to, &whole, resource)?;
        room.check(self.pod, self.part, &whole, resource)?;
        Ok(Some(to))
    }

    /// The working set with its margin.
    pub(super) fn memory_floor(&self) -> Option<f64> {
        let working_set = self.input.readings.get(self.policy.working_set_query.as_ref()?, &self.record.name).ok()?;
        Some(working_set * (1.0 + self.policy.memory_margin))
    }

    /// A step that keeps every container's role. What is pinned moves by whole CPUs. What is not misses by a millicore
    /// each request that would pin it, since it could never take a fractional step from there.
    fn cpu_step(
        &self,
        current: u64,
        direction: Direction,
        bounds: Bounds,
        at: impl Fn(u64) -> Size,
    ) -> Result<Option<u64>, String> {
        let roles = self.roles(at(current));
        if self.is_pinned(&roles) {
            let whole = whole_steps(bounds, current)
                .filter(|whole| (whole.min, whole.max) != (current, current) || bounds.min == bounds.max)
                .ok_or("a pod set moves by whole CPUs, and no such step ends within the bounds; widen them")?;
            return Ok(step(current, direction, whole));
        }
        let Some(request) = step(current, direction, bounds) else { return Ok(None) };
        let nearest = match direction {
            Direction::Grow => [request, request - 1, request + 1],
            Direction::Shrink => [request, request + 1, request - 1],
        };
        let allowed = bounds.min..=bounds.max;
        match nearest.into_iter().find(|&it| it != current && allowed.contains(&it) && self.roles(at(it)) == roles) {
            None if !allowed.contains(&current) => {
                Err("the bounds allow only a size that would pin CPUs; set that in the pod's template".into())
            }
            found => Ok(found),
        }
    }

    /// By the default rules, since a node's own are not in the API. Where they differ, keeping these does no harm.
    fn roles(&self, size: Size) -> Roles {
        let facts = &self.pod.facts;
        let demand = facts.intent(&self.part.resized(facts, size), &Rules::default()).demand.unwrap_or_default();
        let exclusive = demand.exclusive.into_iter().map(|(name, _)| name).collect();
        Roles { exclusive, has_whole_budget: demand.budget.is_some() }
    }

    /// Whether the part's CPU request decides a container's exclusive CPUs or the pod set.
    fn is_pinned(&self, roles: &Roles) -> bool {
        let facts = &self.pod.facts;
        let Part::Container(index) = self.part else { return roles.has_whole_budget };
        let budget_is_sum = Part::Budget.of(&facts.desired).request(Resource::Cpu).is_none();
        roles.exclusive.contains(&facts.containers[index].name) || (roles.has_whole_budget && budget_is_sum)
    }

    fn check_pod(&self, to: Size, whole: &PodSize, resource: Resource) -> Result<(), String> {
        let facts = &self.pod.facts;
        if self.record.infeasible.contains(&to) {
            return Err("this size was Infeasible on the pod's node, and is not sent again".into());
        }
        let qos = facts.qos_at(whole);
        if qos != facts.qos_at(&facts.desired) {
            return Err(format!("the pod's QoS class would change to {}", qos.as_str()));
        }
        if let Some(budget) = &whole.pod {
            let containers = facts.container_requests(whole).get(resource);
            if budget.request(resource).is_some_and(|request| request < containers) {
                return Err(format!(
                    "the containers would request {}, above the pod's budget",
                    resource.format(containers)
                ));
            }
            let highest = whole.containers.iter().filter_map(|container| container.limit(resource)).max();
            if budget.limit(resource).is_some_and(|limit| Some(limit) < highest) {
                return Err("a container's limit would be above the pod's".into());
            }
        }
        if resource == Resource::Cpu
            && let Some(demand) = facts.intent(whole, &Rules::default()).demand
            && demand.needs_pool
            && demand.budget <= Some(demand.exclusive.iter().fold(0, |sum: u32, (_, cpus)| sum.saturating_add(*cpus)))
        {
            return Err("no CPU would be left for the pod's pool".into());
        }
        match self.part.restarted_by(facts, self.record.size, to).next() {
            Some(container) if !self.policy.allow_restarts => {
                Err(format!("its resizePolicy would restart container {}; set allowRestarts", container.name))
            }
            _ => Ok(()),
        }
    }
}

/// The bounds narrowed to what lies a whole number of CPUs from `current`.
fn whole_steps(bounds: Bounds, current: u64) -> Option<Bounds> {
    let fraction = current % ONE_CPU;
    let min = bounds.min.saturating_sub(fraction).checked_next_multiple_of(ONE_CPU)? + fraction;
    let max = bounds.max.checked_sub(fraction)? / ONE_CPU * ONE_CPU + fraction;
    (min <= max).then_some(Bounds { min, max, step: bounds.step.checked_next_multiple_of(ONE_CPU)? })
}

/// One step, or from outside the bounds as far as it takes to reach them.
fn step(current: u64, direction: Direction, Bounds { min, max, step }: Bounds) -> Option<u64> {
    match direction {
        Direction::Grow => (current < max).then(|| current.saturating_add(step).clamp(min, max)),
        Direction::Shrink => (current > min).then(|| current.saturating_sub(step).clamp(min, max)),
    }
}

/// Keeps the limit's ratio to the request, and with it the QoS class. Rounds down, so that a LimitRange's
/// `maxLimitRequestRatio` holds as before.
fn scaled_limit(resource: Resource, limit: u64, from: u64, to: u64) -> u64 {
    let exact = u64::try_from(u128::from(limit) * u128::from(to) / u128::from(from)).unwrap_or(u64::MAX);
    let round = if resource == Resource::Memory { exact - exact % MEBIBYTE } else { exact };
    if limit <= from { exact } else { round.max(to.saturating_add(1)) }
}
