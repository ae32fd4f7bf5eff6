//! On a shared load balancer, no tenant can expose, starve or strand another.

mod addresses;
mod authority;
mod certificates;
mod guards;
mod order;

use crate::harness::*;

/// An Ingress without health checks: they cost writes, and their 503 could pass for a closed route.
fn unmonitored(s: &Scenario, name: &str) -> Ingress {
    s.ingress(name).annotate("health-check", "off")
}

/// An Ingress of the namespace's group. Names break ties in age, so name the oldest to sort first.
fn in_group(s: &Scenario, name: &str) -> Ingress {
    unmonitored(s, name).annotate("group", "all")
}

/// Applies the scenario's class with a group that spans namespaces, and returns a config for it.
async fn class_group(s: &Scenario, settings: &[(&str, &str)]) -> Config {
    let settings = [&[("group", "everyone")], settings].concat();
    s.apply(&s.own_class(&s.name, &settings)).await;
    s.config().own_classes()
}

/// A namespace with one application, whose Service has the tenant's name.
struct Tenant {
    namespace: String,
    service: Service,
    /// An Ingress for `<name>.apps.test/`, not yet applied.
    ingress: Ingress,
}

impl Tenant {
    async fn create(s: &Scenario, name: &str) -> Self {
        let namespace = s.namespace(name).await;
        let service = Service::new(&namespace, name);
        s.apply(&service).await;
        let ingress = unmonitored(s, name).namespace(&namespace);
        Self {
            ingress: ingress.route(&format!("{name}.apps.test"), "/", name),
            namespace,
            service,
        }
    }
}

async fn apply_all(s: &Scenario, ingresses: &[&Ingress]) {
    for ingress in ingresses {
        s.apply(*ingress).await;
    }
}

/// Starts a controller that resyncs every second, so that [`Scenario::at_rest`] is quick.
fn start_resyncing(config: Config) -> Controller {
    config.set("ingress.resync-interval", "1s").start()
}
