//! Nothing leaks, doubles or stays broken. See docs/reliability.md.

mod answers;
mod crashes;
mod drift;
mod garbage;
mod leaders;
mod secrecy;
mod states;
mod survival;

use crate::harness::*;

/// A proxy in front of each service that holds our objects.
pub struct Proxies {
    pub octavia: Proxy,
    pub neutron: Proxy,
    pub barbican: Proxy,
}

impl Proxies {
    pub async fn start() -> Self {
        Self {
            octavia: Proxy::start(Server::Octavia).await,
            neutron: Proxy::start(Server::Neutron).await,
            barbican: Proxy::start(Server::Barbican).await,
        }
    }

    pub fn each(&self) -> [&Proxy; 3] {
        [&self.octavia, &self.neutron, &self.barbican]
    }

    pub fn config(&self, s: &Scenario) -> Config {
        self.each().into_iter().fold(s.config(), Config::through)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.each().into_iter().flat_map(Proxy::calls).collect()
    }

    /// Returns the summary of each write, service by service.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.calls().into_iter().filter(Call::is_write);
        writes.map(|call| call.summary()).collect()
    }

    pub fn heal(&self) {
        self.each().into_iter().for_each(Proxy::heal);
    }
}

/// Runs `work`, and meanwhile restarts the controller as a kubelet would. It must end only by a
/// kill.
pub async fn supervised<T>(
    controller: &Controller,
    on_kill: impl AsyncFn(),
    work: impl Future<Output = T>,
) -> T {
    let restarting = async {
        loop {
            // Not `until`, which would give up on a controller that simply lives.
            while controller.is_running() {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            let status = controller.exited().await;
            let signal = std::os::unix::process::ExitStatusExt::signal(&status);
            assert_eq!(signal, Some(9), "the controller ended by itself: {status}");
            on_kill().await;
            controller.restart();
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = restarting => never,
    }
}

/// `web.test/` on a floating IP, not yet applied.
fn public_web(s: &Scenario) -> Ingress {
    let ingress = s.ingress("web").route("web.test", "/", "web");
    ingress.annotate("internal", "false")
}

const PUBLIC_WEB: Inventory = Inventory {
    floating_ips: 1,
    ..Inventory::WEB
};

/// Applies a Secret `tls` with a new certificate for `web.test`.
async fn issue(s: &Scenario) -> Certificate {
    let certificate = Authority::generate().issue(&["web.test"]);
    s.apply(&s.secret("tls", &certificate)).await;
    certificate
}

async fn warnings(s: &Scenario, ingress: &Ingress) -> Vec<Event> {
    let events = s.events(ingress).await.into_iter();
    events.filter(|event| event.warning).collect()
}
