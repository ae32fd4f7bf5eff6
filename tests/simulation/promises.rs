//! What must hold across each write, and once the controller rests.
//!
//! 1. A request is routed as before the change, or as after it.
//! 2. A route that cannot be served answers an error, and falls through to no other.
//! 3. No request reaches a guarded path without its guard.
//! 4. What takes away goes first, and nothing blocks it.
//! 5. Everyone gets a turn.
//! 6. A state annotation that is stripped or forged changes nothing.
//! 7. No Ingress of a group shuts out, exposes or moves one that is served as it asked.
//! 8. An address is lost only on purpose.
//! 9. Only what has our mark is changed, and nothing is left behind.

use itertools::{Itertools, izip};
use octavia_ingress_controller::balancer::{FloatingIp, Id, Observed, Owner, Port, Status, Step};

use crate::cloud::{Job, loaded};
use crate::cluster::SERVICES;
use crate::tenants::{Expected, Tenant};
use crate::traffic::{Answer, Outcome, REQUESTS, Request, Traffic, UNAVAILABLE};
use crate::world::{Checked, World, broken};

/// A way in which a request gets further than it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// It reaches a Service past an allow-list or authentication.
    Unguarded,
    /// It reaches an internal Ingress through a floating IP.
    Public,
    /// It goes to a member whose port or address its Service has given up.
    Stale,
}

fn breach(
    expected: &Expected,
    traffic: &Traffic,
    request: &Request,
    it: Outcome,
) -> Option<Breach> {
    if it.is_stale {
        return Some(Breach::Stale);
    }
    let services = Some(it.answer.services()).filter(|it| *it != 0)?;
    let (tenant, list) = (
        &expected.tenants[&it.ingress?],
        &traffic.allowed[&request.port],
    );
    // The routes of an Ingress that has gone keep the protection that they had, and no more.
    let is_here = tenant.must_be_on(expected.owner);
    let passes = |(guard, service): (&Tenant, usize)| {
        services & 1 << service != 0 && !guard.is_protected_by(list)
    };
    if is_here && (!tenant.is_protected_by(list) || expected.guard_of(request).is_some_and(passes))
    {
        return Some(Breach::Unguarded);
    }
    let is_internal = !tenant.is_public() && !tenant.has_lost_class(expected.cluster);
    (is_here && is_internal && traffic.floating_ip.is_some()).then_some(Breach::Public)
}

/// The first of these requests that gets further than it may.
pub fn first_breach(
    expected: &Expected,
    traffic: &Traffic,
    applies: impl Fn(&Request, Outcome) -> bool,
) -> Option<String> {
    let mut all = REQUESTS.iter().zip(&traffic.outcomes);
    all.find_map(|(request, outcome)| {
        let breach = breach(expected, traffic, request, *outcome)?;
        applies(request, *outcome).then(|| format!("{request} is {breach:?}"))
    })
}

/// One write, checked by the cluster as it is when the write is sent.
pub struct Write<'a> {
    pub expected: Expected<'a>,
    pub step: &'a Step,
    pub observed: &'a Observed,
    pub before: &'a Traffic,
    pub after: &'a Traffic,
    /// True if the cloud has lately refused or failed a write to this load balancer.
    pub is_hindered: bool,
    /// True if that was a policy, for the quota.
    pub lacks_policies: bool,
}

impl Write<'_> {
    pub fn check(&self, world: &World) -> Checked {
        self.check_addresses(world)?;
        self.check_neighbours(world)?;
        let (before, after) = (self.before, self.after);
        let is_as_exposed =
            before.allowed == after.allowed && before.floating_ip == after.floating_ip;
        for (request, old, new) in izip!(&*REQUESTS, &before.outcomes, &after.outcomes) {
            if old != new || !is_as_exposed {
                self.check_exposure(request, *old, *new)?;
            }
            if old.answer != new.answer {
                self.check_route(request, *old, *new)?;
            }
        }
        Ok(())
    }

    /// Promises 3 and 7: no write lets a request further than it may go.
    fn check_exposure(&self, request: &Request, old: Outcome, new: Outcome) -> Checked {
        let Some(now) = breach(&self.expected, self.after, request, new) else {
            return Ok(());
        };
        match now {
            _ if breach(&self.expected, self.before, request, old).is_some() => Ok(()),
            Breach::Unguarded => broken(3, format!("{request} reaches {} unguarded", new.answer)),
            Breach::Public => broken(7, format!("{request} is internal, and made public")),
            // The next step drops the member. Where it leads elsewhere, promise 1 is broken.
            Breach::Stale => Ok(()),
        }
    }

    /// Promises 1, 2 and 6: an answer changes only to one that is asked for.
    fn check_route(&self, request: &Request, old: Outcome, new: Outcome) -> Checked {
        let expected = &self.expected;
        let mut wanted = expected.answers(request, self.before);
        // A certificate is set aside after a failure, and port 80 then serves its hosts as before.
        if self.is_hindered && wanted == [Answer::Redirect] && old.answer != Answer::Redirect {
            let host = request.host.clone();
            let secure = Request {
                port: Port::HTTPS,
                host,
                ..*request
            };
            wanted.extend(expected.answers(&secure, self.before));
        }
        // A pool whose pods have moved is still that of its Service.
        let before = old.answer.services() | old.named.filter(|_| old.is_stale).unwrap_or(0);
        let services = wanted.iter().fold(before, |all, it| all | it.services());
        let is_fine = match new.answer {
            answer if wanted.contains(&answer) => true,
            // No client knows the address of a load balancer that did not answer yet.
            UNAVAILABLE if self.before.allowed.is_empty() => true,
            // A route that is refused or frozen does not keep its port closed.
            UNAVAILABLE if old.answer == Answer::Refused => {
                self.is_hindered || expected.has_frozen() || new.is_stale
            }
            // A full quota refuses a route until the one that it replaces has gone.
            _ if self.lacks_policies && matches!(self.step, Step::DeletePolicy { .. }) => true,
            // HAProxy may never have run a rule that is in ERROR, and every other write fails on it.
            _ if self.deletes_failed_rule() => true,
            // Pods that move faster than writes are done leave their pool behind at every turn.
            UNAVAILABLE if new.is_stale => new.named.is_some_and(|it| it & services != 0),
            UNAVAILABLE => self.may_close(request, old),
            // A listener in ERROR may never have answered.
            Answer::Refused => self
                .observed
                .listener(request.port)
                .is_some_and(|it| it.faulty),
            // Member by member, a pool has both the old and the new for a while.
            Answer::From(now) => now & !services == 0,
            Answer::Redirect => false,
        };
        if is_fine {
            return Ok(());
        }
        let is_stranger = |it| !expected.tenants[&it].stays.contains_key(expected.owner);
        let promise = match new.ingress {
            Some(it) if is_stranger(it) && !self.before.serves(it) => 6,
            _ if wanted == [UNAVAILABLE] && new.answer.services() != 0 => 2,
            _ => 1,
        };
        let (old, new, wanted) = (old.answer, new.answer, wanted.iter().join(" or "));
        let how = format!("{request} goes from {old} to {new}, not to {wanted}");
        broken(promise, how)
    }

    fn deletes_failed_rule(&self) -> bool {
        let mut policies = self.observed.listeners().iter().flat_map(|it| &it.policies);
        matches!(self.step, Step::DeletePolicy { id }
            if policies.any(|it| it.id == *id && it.rules.iter().any(|rule| rule.faulty)))
    }

    /// Whether promise 4 lets a request get 503 on the way to its new route.
    fn may_close(&self, request: &Request, old: Outcome) -> bool {
        let Some(tenant) = old.ingress.map(|it| &self.expected.tenants[&it]) else {
            return false;
        };
        let own = ((1 << SERVICES) - 1) << (tenant.namespace() * SERVICES);
        let mut neighbours = self.expected.tenants.values();
        let has_guard = neighbours.any(|it| it.namespace() == tenant.namespace() && it.has_guard());
        let is_asked_for = tenant.must_be_on(self.expected.owner)
            && tenant.asks_for(request, old.answer.services())
            && (self.expected.answers(request, self.before)).contains(&old.answer);
        let service = old.answer.services().trailing_zeros() as usize;
        old.answer.services() & own == 0
            || tenant.manifest.auth
            || self.expected.may_guard(request, tenant, service)
            || self.expected.may_leave_out(tenant, self.before)
            // A pool is emptied if its guard's route cannot be written.
            || ((self.is_hindered || self.expected.has_frozen()) && has_guard)
            // So is that of an Ingress which has gone or lost its routes, if they cannot be replaced.
            || (!is_asked_for && (self.is_hindered || self.expected.has_frozen()))
    }

    /// Promise 7: a group keeps its exposure and its address for an Ingress that has what it asked for.
    fn check_neighbours(&self, world: &World) -> Checked {
        let (owner, before, after) = (self.expected.owner, self.before, self.after);
        let keeps_list = |(port, list)| before.allowed.get(port).is_none_or(|old| old == list);
        if owner.ingress().is_some()
            || (before.floating_ip == after.floating_ip && after.allowed.iter().all(keeps_list))
        {
            return Ok(());
        }
        let address = before.floating_ip.or(self.observed.summary().unwrap().vip);
        let content = self.expected.ingresses().find(|it| {
            it.is_served_as_asked(owner, before) && world.cluster.address(&it.name) == address
        });
        // What a class sets holds for all.
        let is_classes = self.expected.ingresses().any(|it| {
            it.class.is_some_and(|class| {
                (class.public && before.floating_ip.is_none())
                    || class
                        .floating_ip
                        .is_some_and(|it| Some(it) != before.floating_ip)
            })
        });
        match content.filter(|_| !is_classes) {
            Some(it) => broken(7, format!("{} loses its exposure or address", it.name)),
            None => Ok(()),
        }
    }

    /// Promises 8 and 9.
    fn check_addresses(&self, world: &World) -> Checked {
        let (owner, summary) = (self.expected.owner, self.observed.summary());
        let mut bound = self.expected.ingresses().filter(|it| it.must_be_on(owner));
        let find = |id: &Id| world.cloud.floating_ips.iter().find(|it| it.id == *id);
        match self.step {
            Step::DeleteLoadBalancer { .. } if summary.unwrap().status != Status::Error => {
                if let Some(tenant) = bound.next() {
                    return broken(8, format!("{} loses its load balancer", tenant.name));
                }
            }
            Step::MarkFloatingIp { id, .. }
            | Step::ReleaseFloatingIp { id }
            | Step::DeleteSecret { id }
                if world.is_foreign(id) =>
            {
                return broken(9, "that is not ours");
            }
            Step::DetachFloatingIp { id } | Step::ReleaseFloatingIp { id } => {
                let address = find(id).map(|it| it.address);
                let is_release = matches!(self.step, Step::ReleaseFloatingIp { .. });
                let holder = bound.find(|it| {
                    let named = it.named(owner);
                    let is_asked_for = match owner.ingress() {
                        Some(_) if named.is_none() => !find(id).is_some_and(is_users),
                        _ => named == address,
                    };
                    world.cluster.address(&it.name) == address
                        && it.is_public()
                        && is_asked_for
                        && (owner.ingress().is_some() || (is_release && named.is_some()))
                });
                if let Some(tenant) = holder {
                    return broken(8, format!("{} loses its address", tenant.name));
                }
            }
            Step::AttachFloatingIp { id, .. } => self.check_move(find(id).unwrap(), world)?,
            _ => {}
        }
        Ok(())
    }

    fn check_move(&self, ip: &FloatingIp, world: &World) -> Checked {
        let (owner, class) = (self.expected.owner, world.cluster.shared);
        let is_known = |it: &Tenant| world.cluster.address(&it.name) == Some(ip.address);
        let is_classes = class.exists && class.floating_ip == Some(ip.address);
        if is_classes && owner.namespace().is_some() && !self.expected.ingresses().any(is_known) {
            return broken(8, "it is the address of the class's group");
        }
        if ip.port.is_none() {
            return Ok(());
        }
        let status = self.observed.summary().map(|it| it.status);
        match unanswered(&self.expected, self.before, |_| true) {
            _ if status != Some(Status::Active) => broken(8, "the load balancer is not built yet"),
            Some(request) if !self.expected.may_be_frozen() => {
                broken(8, format!("it moves while {request}"))
            }
            _ => Ok(()),
        }
    }
}

/// Whether the floating IP was named at some time, which makes it the user's.
fn is_users(ip: &FloatingIp) -> bool {
    ip.description.is_empty() || ip.description.contains(" kept]")
}

/// Promise 8, at the moment when Neutron attaches a floating IP: no other load balancer needs it.
pub fn check_attach(world: &World, job: &Job) -> Checked {
    let Step::AttachFloatingIp { id, .. } = &job.step else {
        return Ok(());
    };
    let ip = world.cloud.floating_ips.iter().find(|it| it.id == *id);
    let address = ip.map(|it| it.address);
    let is_robbed = |tenant: &&Tenant| {
        tenant.home().is_some_and(|owner| {
            let key = world.key(owner);
            *key != job.key
                && world.cloud.has_address(key, address)
                && world.edited_at + 1000 < world.now
        })
    };
    match world.tenants.values().find(is_robbed) {
        Some(it) => broken(8, format!("{} is robbed of its floating IP", it.name)),
        None => Ok(()),
    }
}

/// The first of these requests that is to reach a Service, and does not.
pub fn unanswered(
    expected: &Expected,
    traffic: &Traffic,
    applies: impl Fn(&Request) -> bool,
) -> Option<String> {
    let all = REQUESTS.iter().zip(&traffic.outcomes);
    let mut all = all.filter(|(request, _)| applies(request) && request.path == request.normalised);
    all.find_map(
        |(request, it)| match expected.answers(request, traffic)[..] {
            [wanted] if wanted.services() & !it.answer.services() != 0 => {
                Some(format!("{request} gets {}, not {wanted}", it.answer))
            }
            _ => None,
        },
    )
}

/// Whether the Ingress is certain to get an address, and shows none of this load balancer.
pub fn lacks_address(world: &World, tenant: &Tenant, owner: &Owner, traffic: &Traffic) -> bool {
    let expected = world.expected(owner);
    let may_be_refused =
        (expected.ingresses()).any(|it| it.is_public() && it.named(owner).is_some());
    tenant.home() == Some(owner)
        && !expected.may_leave_out(tenant, traffic)
        && (traffic.floating_ip.is_some() || !may_be_refused)
        && !(world.cloud).has_address(world.key(owner), world.cluster.address(&tenant.name))
}

/// Promise 5, with no quota in the way: all is as it was asked for, unless it is frozen.
pub fn check_rest(world: &World, owner: &Owner) -> Checked {
    let (expected, traffic) = (world.expected(owner), &world.traffic(owner));
    if expected.may_be_frozen() {
        let has_gone = |it: &&Tenant| !it.stays.contains_key(owner) && traffic.serves(it.index);
        return match world.tenants.values().find(has_gone) {
            Some(it) => broken(4, format!("{owner} still serves {}", it.name)),
            None => Ok(()),
        };
    }
    let is_frozen = |it: &Tenant| !it.is_ours(&world.cluster);
    let frozen = expected.ingresses().filter(|it| is_frozen(it));
    let frozen = frozen.collect_vec();
    let takes = |it: &&Tenant, request: &Request| {
        it.namespace() == request.namespace
            || (owner.namespace().is_some() && it.manifest.default.is_some())
    };
    let mut namespaces = expected.ingresses().map(Tenant::namespace).collect_vec();
    namespaces.dedup();
    for (request, outcome) in REQUESTS.iter().zip(&traffic.outcomes) {
        let is_idle = outcome.ingress.is_none() && !namespaces.contains(&request.namespace);
        if is_idle || frozen.iter().any(|it| takes(it, request)) {
            continue;
        }
        let wanted = expected.answers(request, traffic);
        if !wanted.contains(&outcome.answer) {
            let (answer, wanted) = (outcome.answer, wanted.iter().join(" or "));
            let how = format!("at rest on {owner}, {request} gets {answer}, not {wanted}");
            return broken(5, how);
        }
    }
    let observed = world.cloud.read(world.key(owner), |_| false);
    for tenant in expected.ingresses().filter(|it| it.home() == Some(owner)) {
        // Its routes follow those of a frozen Ingress that could take the same requests.
        if frozen.iter().any(|it| it.shares_host_with(tenant)) {
            continue;
        }
        if lacks_address(world, tenant, owner, traffic) {
            return broken(5, format!("at rest, {} has no address", tenant.name));
        }
        if let Some((label, generation)) = tenant.manifest.tls.zip(expected.certificate(tenant)) {
            let end = format!("{}{label}{generation}", tenant.namespace());
            if !expected.may_leave_out(tenant, traffic)
                && !loaded(&observed).any(|it| it.ends_with(&end))
            {
                return broken(5, format!("at rest, {} lacks its certificate", tenant.name));
            }
        }
    }
    match observed.summary().filter(|_| namespaces.is_empty()) {
        Some(_) => broken(9, format!("the load balancer of {owner} is left behind")),
        None => Ok(()),
    }
}

/// Promise 9, once every Ingress has been deleted.
pub fn check_nothing_is_left(world: &World) -> Checked {
    let World { cloud, cluster, .. } = world;
    let ips = (cloud.floating_ips.iter()).filter(|it| !world.named.contains(&it.address));
    let ids = (ips.map(|it| &it.id))
        .chain(cloud.secrets.iter().map(|it| &it.id))
        .chain(cloud.balancers.values().map(|it| &it.summary.id));
    let ids = ids.filter(|it| !world.is_foreign(it)).map(Id::to_string);
    let ingresses = cluster.snapshot.ingresses.keys().map(ToString::to_string);
    match ids.chain(ingresses).join(", ") {
        left if left.is_empty() => Ok(()),
        left => broken(9, format!("left behind: {left}")),
    }
}
