//! Turns a step into its one request, and learns afterwards whether it worked.

use futures::future::try_join;
use http::Method;
use itertools::Itertools;
use serde_json::json;

use super::Collection::{
    self, Listeners, LoadBalancers, Members, Monitors, Policies, Pools, Rules,
};
use super::body::{self, Body, Dialect};
use super::wire::{self, Common, Created, Link};
use crate::balancer::{Id, LoadBalancer, PolicyConfig, Step};
use crate::openstack::error::unless_gone;
use crate::openstack::request::Request;
use crate::openstack::{Cloud, Error, Outcome, Service};

const OCTAVIA: Service = Service::LoadBalancer;

impl Cloud {
    /// Whether a write to a child worked, asked once the load balancer is `ACTIVE` again: a failure
    /// shows only on the child. A created child must have its real id. True for any other step.
    pub async fn took_effect(&self, step: &Step) -> Result<bool, Error> {
        if let Step::SetMembers { pool, .. } = step {
            let members =
                async { unless_gone(self.list::<Common>(Members { pool }.listing()).await) };
            let (pool, members) = try_join(self.find::<Common>(Pools, pool), members).await?;
            return Ok(pool.is_some_and(|pool| !pool.has_failed())
                && !members.iter().flatten().any(Common::has_failed));
        }
        // Up to Train, and in early Ussuri, Octavia accepts new SNI certificates and keeps the old.
        if let Step::UpdateListener { id, from, to } = step
            && from.certificates != to.certificates
        {
            let listener = self.find::<wire::Listener>(Listeners, id).await?;
            if listener.is_none_or(|listener| listener.certificates() != to.certificates) {
                return Ok(false);
            }
        }
        match target(step) {
            None | Some((_, LoadBalancers, _)) => Ok(true),
            Some((method, collection, id)) => {
                let child = self.find(collection, id).await?.filter(Common::exists);
                // Only ERROR counts: Pike leaves a policy PENDING_UPDATE after a write to a rule.
                Ok(match method {
                    Method::DELETE => child.is_none(),
                    _ => child.is_some_and(|child| !child.has_failed()),
                })
            }
        }
    }

    pub(in crate::openstack) async fn write_to_octavia(
        &self,
        step: &Step,
    ) -> Result<Outcome, Error> {
        let barbican = match names_certificates(step) {
            true => Some(self.endpoint(Service::KeyManager).await?),
            false => None,
        };
        let version = self.version().await?;
        let Some((request, collection)) = request(step, &Dialect { version, barbican }) else {
            return Ok(Outcome::Done);
        };
        if let Step::CreateLoadBalancer { tree, .. } = step {
            let created = self.create(&request, tree).await?;
            return Ok(Outcome::LoadBalancer(created.into()));
        }
        match request.method {
            Method::POST => {
                let Link { id } = self.fetch(&request, collection.key()).await?;
                Ok(Outcome::Created(id))
            }
            Method::DELETE => match self.delete(&request).await {
                // Pike keeps a deleted load balancer, and refuses to delete it again.
                Err(error) if !error.service_message().starts_with("Invalid state DELETED") => {
                    Err(error)
                }
                _ => Ok(Outcome::Done),
            },
            _ => self.send(&request).await.map(|_| Outcome::Done),
        }
    }

    async fn create(&self, request: &Request, asked: &LoadBalancer) -> Result<LoadBalancer, Error> {
        let answer = self.send(request).await?;
        let created = answer.field::<Created>(LoadBalancers.key())?.into_tree();
        let created = created.ok_or_else(|| answer.unusable("the new load balancer is DELETED"))?;
        let monitors =
            |tree: &LoadBalancer| tree.pools.iter().flat_map(|pool| &pool.monitor).count();
        if monitors(&created) == monitors(asked) {
            return Ok(created);
        }
        // Pike leaves the monitors out of its answer. If this read fails, its own error would
        // wrongly imply that nothing was created.
        let read = self.tree(created.summary).await;
        read.map_err(|error| answer.unusable(format!("it lacks the monitors, and {error}")))
    }
}

/// The request for a step. `None` for a step of another service.
pub(super) fn request<'a>(step: &'a Step, dialect: &Dialect) -> Option<(Request, Collection<'a>)> {
    if let Step::SetMembers {
        pool,
        members,
        subnet,
    } = step
    {
        let member = |(&address, &weight)| body::member(address, weight, subnet.as_ref());
        let members = members.iter().map(member);
        let (collection, body) = (Members { pool }, json!({"members": members.collect_vec()}));
        return Some((Request::put(OCTAVIA, &collection.path(), body), collection));
    }
    let (method, collection, id) = target(step)?;
    let body = json!({collection.key(): fields(step, dialect)});
    let request = match (method, collection) {
        (Method::POST, _) => Request::post(OCTAVIA, &collection.path(), body),
        (Method::PUT, _) => Request::put(OCTAVIA, &collection.path_of(id), body),
        (_, LoadBalancers) => {
            Request::delete(OCTAVIA, &collection.path_of(id)).query("cascade", true)
        }
        _ => Request::delete(OCTAVIA, &collection.path_of(id)),
    };
    Some((request, collection))
}

/// The one Octavia object that a step writes, and how.
fn target(step: &Step) -> Option<(Method, Collection<'_>, &Id)> {
    Some(match step {
        Step::CreateLoadBalancer { tree, .. } => (Method::POST, LoadBalancers, &tree.summary.id),
        Step::MarkLoadBalancer { id, .. } => (Method::PUT, LoadBalancers, id),
        Step::DeleteLoadBalancer { id } => (Method::DELETE, LoadBalancers, id),
        Step::CreateListener { id, .. } => (Method::POST, Listeners, id),
        Step::UpdateListener { id, .. } => (Method::PUT, Listeners, id),
        Step::DeleteListener { id } => (Method::DELETE, Listeners, id),
        Step::CreatePool { id, .. } => (Method::POST, Pools, id),
        Step::UpdatePool { id, .. } => (Method::PUT, Pools, id),
        Step::DeletePool { id } => (Method::DELETE, Pools, id),
        Step::CreateMember { id, pool, .. } => (Method::POST, Members { pool }, id),
        Step::UpdateMember { id, pool, .. } => (Method::PUT, Members { pool }, id),
        Step::DeleteMember { id, pool } => (Method::DELETE, Members { pool }, id),
        Step::CreateMonitor { id, .. } => (Method::POST, Monitors, id),
        Step::UpdateMonitor { id, .. } => (Method::PUT, Monitors, id),
        Step::DeleteMonitor { id } => (Method::DELETE, Monitors, id),
        Step::CreatePolicy { id, .. } => (Method::POST, Policies, id),
        Step::UpdatePolicy { id, .. } => (Method::PUT, Policies, id),
        Step::DeletePolicy { id } => (Method::DELETE, Policies, id),
        Step::CreateRule { id, policy, .. } => (Method::POST, Rules { policy }, id),
        Step::UpdateRule { id, policy, .. } => (Method::PUT, Rules { policy }, id),
        Step::SetMembers { .. }
        | Step::AllocateFloatingIp { .. }
        | Step::AttachFloatingIp { .. }
        | Step::DetachFloatingIp { .. }
        | Step::MarkFloatingIp { .. }
        | Step::ReleaseFloatingIp { .. }
        | Step::StoreSecret { .. }
        | Step::DeleteSecret { .. } => return None,
    })
}

fn fields(step: &Step, dialect: &Dialect) -> Body {
    let placed = |config: &PolicyConfig, index: Option<usize>| {
        body::policy(config)
            .with_some("redirect_pool_id", config.action.pool())
            .with_some("position", index.map(|index| index + 1))
            .enabled(config.enabled)
    };
    match step {
        Step::CreateLoadBalancer { tree, options } => dialect.load_balancer(tree, options),
        Step::MarkLoadBalancer {
            name, description, ..
        } => Body::default()
            .with("name", name)
            .with("description", description),
        Step::CreateListener {
            load_balancer,
            name,
            port,
            protocol,
            config,
            ..
        } => dialect
            .listener(name, *port, *protocol, config)
            .with("loadbalancer_id", load_balancer)
            .with_some("default_pool_id", config.default_pool.as_ref()),
        Step::UpdateListener { from, to, .. } => {
            let repoints = from.default_pool != to.default_pool;
            let body = dialect.listener_changes(from, to).enabled(to.enabled);
            body.with_if(repoints, "default_pool_id", &to.default_pool)
        }
        Step::CreatePool {
            load_balancer,
            name,
            protocol,
            settings,
            ..
        } => body::pool(name, *protocol, settings).with("loadbalancer_id", load_balancer),
        Step::UpdatePool { name, settings, .. } => dialect.pool_update(name, settings),
        Step::CreateMember {
            address,
            weight,
            subnet,
            ..
        } => body::member(*address, *weight, subnet.as_ref()),
        Step::UpdateMember { weight, .. } => dialect.member_update(*weight),
        Step::CreateMonitor { pool, check, .. } => body::monitor(check).with("pool_id", pool),
        Step::UpdateMonitor { check, .. } => body::monitor_settings(check).enabled(true),
        Step::CreatePolicy {
            listener,
            index,
            config,
            ..
        } => placed(config, Some(*index)).with("listener_id", listener),
        Step::UpdatePolicy { index, config, .. } => placed(config, *index),
        Step::CreateRule { rule, .. } => body::rule(rule),
        Step::UpdateRule { rule, .. } => body::rule(rule).with("invert", rule.invert).enabled(true),
        _ => Body::default(),
    }
}

/// Whether the step needs Barbican's endpoint. Plain HTTP has to work on a cloud without one.
fn names_certificates(step: &Step) -> bool {
    match step {
        Step::CreateLoadBalancer { tree, .. } => {
            (tree.listeners.iter()).any(|it| !it.config.certificates.is_empty())
        }
        Step::CreateListener { config, .. } => !config.certificates.is_empty(),
        Step::UpdateListener { from, to, .. } => from.certificates != to.certificates,
        _ => false,
    }
}
