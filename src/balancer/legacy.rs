//! Recognises the cloud objects that the Go controller created.

use super::{
    Address, FloatingIp, Identity, LoadBalancer, Mark, Observed, Origin, Owner, Pool, Port,
    SecurityGroup, Summary, mark,
};

/// Whether the Go controller built this load balancer for `owner`, and it is not adopted yet.
pub fn built(identity: &Identity, owner: &Owner, summary: &Summary) -> bool {
    let mut parts = summary.description.split(", version: ");
    let description = parts.next().unwrap_or_default();
    summary.name == identity.load_balancer_name(owner)
        && description_for(identity, owner).is_some_and(|it| description.eq_ignore_ascii_case(&it))
}

/// Whether the Go controller allocated this floating IP, for a load balancer not adopted yet.
///
/// A user's own address gets the same description, so only the annotation distinguishes the two.
/// Adoption therefore marks the address before the load balancer.
pub fn allocated(
    identity: &Identity,
    owner: &Owner,
    asked: Address,
    observed: &Observed,
    ip: &FloatingIp,
) -> bool {
    let described = |it| (ip.description).eq_ignore_ascii_case(&format!("Floating IP for {it}"));
    observed.is_attached(ip)
        && (observed.summary()).is_some_and(|summary| built(identity, owner, summary))
        && description_for(identity, owner).is_some_and(described)
        && asked != Address::Unchanged
        && !asked.names(ip.address)
}

/// The namespace for which the Go controller last used this floating IP.
pub fn namespace_of(ip: &FloatingIp) -> Option<&str> {
    let rest = (ip.description).strip_prefix("Floating IP for Kubernetes ingress ")?;
    rest.split_once(" in namespace ")?.1.split(' ').next()
}

/// The name of the Kubernetes Secret that the Go controller stored under `secret_name`.
pub fn secret_source<'a>(load_balancer_name: &str, secret_name: &'a str) -> Option<&'a str> {
    let source = (secret_name.strip_prefix(load_balancer_name)?).strip_prefix('_')?;
    (!source.contains('_')).then_some(source)
}

/// An SQL `LIKE` pattern that covers the Go controller's secrets for this load balancer.
pub fn secret_pattern(load_balancer_name: &str) -> String {
    format!("{load_balancer_name}_%")
}

/// Whether this is one of the Go controller's pool names, a digest of the Service. v1.15 gave the
/// default backend's pool the load balancer's name, which has the form of our pool names.
pub fn is_pool_name(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_security_group(identity: &Identity, owner: &Owner, group: &SecurityGroup) -> bool {
    let Owner::Ingress { namespace, name } = owner else {
        return false;
    };
    let cluster = &identity.cluster_name;
    group.name == identity.load_balancer_name(owner)
        && group.description
            == format!(
                "Security group created for Ingress {namespace}/{name} from cluster {cluster}"
            )
}

impl Pool {
    /// Whether we, or the Go controller, named it.
    pub fn has_our_name(&self) -> bool {
        mark::is_pool_name(&self.name) || is_pool_name(&self.name)
    }
}

impl LoadBalancer {
    /// The origin in the load balancer's mark, or the one that adoption will write there.
    pub fn origin(&self) -> Origin {
        match Mark::in_description(&self.summary.description) {
            Some(mark) => mark.origin(),
            None if self.listeners.iter().any(|l| l.port == Port::HTTP) => Origin::AdoptedWithHttp,
            None => Origin::AdoptedWithoutHttp,
        }
    }
}

fn description_for(identity: &Identity, owner: &Owner) -> Option<String> {
    let Owner::Ingress { namespace, name } = owner else {
        return None;
    };
    let cluster = &identity.cluster_name;
    Some(format!(
        "Kubernetes ingress {name} in namespace {namespace} from cluster {cluster}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pools_of_every_release_are_recognised_and_no_others() {
        let digest = "a1515722a7c3f55bd7a0b16e1e481691ea816c76494cde9a3e2e94fc88c4baf3";
        assert!(is_pool_name(digest));
        assert!(mark::is_pool_name("kube_ingress_prod_shop_web"));
        assert!(!is_pool_name("a1515722"));
        assert!(!is_pool_name("maintenance"));
    }

    #[test]
    fn the_secrets_of_web_2_are_not_those_of_web() {
        let source = |name| secret_source("kube_ingress_prod_shop_web", name);
        assert_eq!(source("kube_ingress_prod_shop_web_tls"), Some("tls"));
        assert_eq!(source("kube_ingress_prod_shop_web-2_tls"), None);
        assert_eq!(source("kube_ingress_prod_shop_web_other_tls"), None);
    }
}
