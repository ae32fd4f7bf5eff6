//! Plans the steps for the floating IP.

use std::net::IpAddr;

use super::builder::{PlanBuilder, StepMeta};
use super::{AddressError, Context, Readiness, Stage, Urgency};
use crate::balancer::{
    Address, Desired, FloatingIp, Id, Mark, Observed, Origin, Step, Summary, legacy, mark,
};

enum Wanted<'a> {
    Nothing,
    Existing(&'a FloatingIp),
    New(&'a Id),
    /// The floating IP that is attached, if any, stays.
    Unchanged,
}

pub(super) struct AddressPlan<'a> {
    context: &'a Context<'a>,
    desired: &'a Desired,
    observed: &'a Observed,
    wanted: Wanted<'a>,
    address_error: Option<AddressError>,
    /// Our floating IPs that are no longer needed.
    surplus: Vec<&'a FloatingIp>,
}

impl<'a> AddressPlan<'a> {
    pub fn new(context: &'a Context<'a>, desired: &'a Desired, observed: &'a Observed) -> Self {
        let (wanted, surplus) = (Wanted::Unchanged, Vec::new());
        let mut plan = Self {
            context,
            desired,
            observed,
            wanted,
            address_error: None,
            surplus,
        };
        match plan.want() {
            Ok(wanted) => plan.wanted = wanted,
            Err(address_error) => {
                // The published address was detached to make room for the one that is refused.
                let published = |ip: &&FloatingIp| context.published.contains(&ip.address);
                let detached = plan.allocated().filter(|_| observed.attached().is_none());
                plan.wanted = detached
                    .filter(published)
                    .map_or(Wanted::Unchanged, Wanted::Existing);
                plan.address_error = Some(address_error);
            }
        }
        plan
    }

    fn want(&self) -> Result<Wanted<'a>, AddressError> {
        let network = self.context.options.floating_network.as_ref();
        match self.desired.address {
            Address::Unchanged => Ok(Wanted::Unchanged),
            Address::Internal | Address::InternalBeside(_) => Ok(Wanted::Nothing),
            _ if self.vip().is_some_and(|vip| vip.is_ipv6()) => Err(AddressError::Ipv6),
            Address::Named(address) => self.named(address).map(Wanted::Existing),
            Address::Allocated => match self.allocated() {
                Some(ip) => Ok(Wanted::Existing(ip)),
                None => (network.map(Wanted::New)).ok_or(AddressError::NoNetwork),
            },
        }
    }

    fn named(&self, address: IpAddr) -> Result<&'a FloatingIp, AddressError> {
        let (identity, owner) = (self.context.identity, self.context.owner);
        let is_movable =
            |port| self.observed.has_vip_port(port) || self.context.abandoned_ports.contains(port);
        let mut held = self.observed.floating_ips.iter();
        let ip = held.find(|ip| ip.address == address);
        let ip = ip.ok_or(AddressError::NotHeld(address))?;
        let reserved = match (&ip.port, Mark::in_description(&ip.description)) {
            (Some(port), _) if is_movable(port) => false,
            (Some(port), _) => return Err(AddressError::InUse(address, port.clone())),
            (None, _) if self.is_ours(ip) => false,
            (None, Some(mark)) => {
                let is_neighbour =
                    identity.is_cluster_of(&mark) && mark.shares_namespace_with(owner);
                !(mark.is_kept() && is_neighbour)
            }
            (None, None) => {
                legacy::namespace_of(ip).is_some_and(|kept_for| Some(kept_for) != owner.namespace())
            }
        };
        if reserved {
            Err(AddressError::Reserved(address))
        } else if self.context.reserved.contains(&address) && !self.is_attached(ip) {
            Err(AddressError::NamedElsewhere(address))
        } else {
            Ok(ip)
        }
    }

    /// The address to go on using: the one that clients know, if there are several.
    fn allocated(&self) -> Option<&'a FloatingIp> {
        // A kept address on another port was passed on. Any other was moved away by hand.
        let available = |ip: &FloatingIp| !ip.is_kept() || !self.observed.is_elsewhere(ip);
        let usable = |ip: &&FloatingIp| {
            (self.is_ours(ip) && available(ip)) || (self.is_attached(ip) && self.predates_us(ip))
        };
        let candidates = self.observed.floating_ips.iter().filter(usable);
        let is_published = |ip: &FloatingIp| self.context.published.contains(&ip.address);
        candidates.min_by_key(|ip| (!is_published(ip), !self.is_attached(ip), ip.address))
    }

    /// Marks each floating IP as kept or not, and ends public access if none is desired.
    pub fn prepare(&mut self, builder: &mut PlanBuilder) {
        for ip in &self.observed.floating_ips {
            let in_use = self.stays(ip);
            let ours = self.is_ours(ip) && (in_use || !self.observed.is_elsewhere(ip));
            let marks_before = builder.steps.len();
            if ours && !self.update_mark(ip, in_use, builder) {
                self.surplus.push(ip);
            } else if !ours && self.is_taken_over(ip) {
                let description = mark::kept(&ip.description);
                let description = description.unwrap_or_else(|| self.description(true));
                mark(ip, description, true, builder);
            }
            if matches!(self.wanted, Wanted::Nothing) && self.must_go(ip) {
                let mut meta = StepMeta::serve(None)
                    .at(Stage::Prepare)
                    .with(Urgency::Close);
                if builder.steps.len() > marks_before {
                    meta = meta.after(Readiness::Waiting);
                }
                builder.restrictions = detach(ip, meta, builder);
            }
        }
    }

    /// Whether this named address was allocated for another of our load balancers. Its old mark
    /// would get it released later.
    fn is_taken_over(&self, ip: &FloatingIp) -> bool {
        matches!(self.wanted, Wanted::Existing(wanted) if wanted.id == ip.id)
            && Mark::in_description(&ip.description)
                .is_some_and(|mark| self.context.identity.owns(&mark) && !mark.is_kept())
    }

    pub fn expose(&self, summary: &Summary, builder: &mut PlanBuilder) {
        let port = summary.vip_port.clone().unwrap_or_default();
        let (text, step) = match self.wanted {
            Wanted::Nothing | Wanted::Unchanged => return,
            Wanted::Existing(ip) if self.is_attached(ip) => return,
            Wanted::Existing(ip) => {
                let (text, id) = (format!("attach floating IP {}", ip.address), ip.id.clone());
                (text, Step::AttachFloatingIp { id, port })
            }
            Wanted::New(network) => {
                let (id, network) = (builder.placeholder_id(), network.clone());
                let description = self.description(self.desired.keep_address);
                let step = Step::AllocateFloatingIp {
                    id,
                    network,
                    port,
                    description,
                };
                ("allocate a floating IP".to_owned(), step)
            }
        };
        let mut meta = StepMeta::serve(None)
            .at(Stage::Expose)
            .after(builder.after_routing());
        if self.context.is_closing() {
            meta = meta.after(Readiness::Waiting);
        }
        // An address that has clients elsewhere moves only once every route answers here.
        if matches!(self.wanted, Wanted::Existing(ip) if ip.port.is_some()) {
            let routes = builder.after_all(|planned| planned.urgency == Urgency::Serve);
            meta = meta.at(Stage::Serve).after(routes);
        }
        // A port takes one floating IP.
        if let Some(ip) = self.observed.attached() {
            meta = meta.after(detach(ip, meta, builder));
        }
        builder.push(meta, text, step);
    }

    pub fn tidy(&self, builder: &mut PlanBuilder) {
        let moves = builder.after_all(|planned| planned.step.is_for_neutron());
        for ip in &self.surplus {
            release(ip, StepMeta::tidy(None).after(moves), builder);
        }
    }

    /// The address to publish, and why it is not the one that was asked for.
    pub fn outcome(self) -> (Option<IpAddr>, Option<AddressError>) {
        let attached = self.observed.attached().map(|ip| ip.address);
        let address = match (&self.wanted, &self.address_error) {
            (Wanted::Existing(ip), _) => Some(ip.address),
            (Wanted::New(_), _) => None,
            (Wanted::Nothing, _) | (_, Some(AddressError::Ipv6)) => self.vip(),
            (Wanted::Unchanged, None) => attached.or(self.vip()),
            // A private address would end up in the public DNS.
            (Wanted::Unchanged, Some(_)) => attached,
        };
        (address, self.address_error)
    }

    /// Records in the mark whether the address is kept, as its source may vanish without notice.
    /// Returns whether the address stays in the project.
    fn update_mark(&self, ip: &FloatingIp, in_use: bool, builder: &mut PlanBuilder) -> bool {
        let annotations_apply =
            !matches!(self.wanted, Wanted::Unchanged) && (in_use || self.is_attached(ip));
        let kept = self.desired.keep_address
            || self.desired.address.names(ip.address)
            || (ip.is_kept() && !annotations_apply);
        let current = Mark::in_description(&ip.description)
            .is_some_and(|mark| self.context.identity.wrote(&mark) && mark.is_kept() == kept);
        if !current {
            mark(ip, self.description(kept), kept, builder);
        }
        kept || in_use
    }

    fn stays(&self, ip: &FloatingIp) -> bool {
        match self.wanted {
            Wanted::Existing(wanted) => wanted.id == ip.id,
            Wanted::Unchanged => true,
            Wanted::Nothing | Wanted::New(_) => false,
        }
    }

    fn must_go(&self, ip: &FloatingIp) -> bool {
        let ever_asked_for =
            self.context.published.contains(&ip.address) || self.desired.address.names(ip.address);
        self.is_attached(ip) && (ever_asked_for || !self.predates_us(ip))
    }

    fn is_ours(&self, ip: &FloatingIp) -> bool {
        let (identity, owner) = (self.context.identity, self.context.owner);
        identity.owns_for(&owner.key(), Mark::in_description(&ip.description))
            || legacy::allocated(identity, owner, self.desired.address, self.observed, ip)
    }

    /// Whether the address may have been attached by hand under the Go controller, and be in use.
    fn predates_us(&self, ip: &FloatingIp) -> bool {
        (self.observed.load_balancer.iter()).any(|lb| lb.origin() != Origin::Created)
            && Mark::in_description(&ip.description).is_none()
            && legacy::namespace_of(ip).is_none()
    }

    fn is_attached(&self, ip: &FloatingIp) -> bool {
        self.observed.is_attached(ip)
    }

    fn vip(&self) -> Option<IpAddr> {
        self.observed.load_balancer.as_ref()?.summary.vip
    }

    fn description(&self, kept: bool) -> String {
        (self.context.identity).floating_ip_description(self.context.owner, kept)
    }
}

pub(super) fn mark(ip: &FloatingIp, description: String, kept: bool, builder: &mut PlanBuilder) {
    let fate = if kept { "kept" } else { "released" };
    let text = format!("mark floating IP {} to be {fate} after use", ip.address);
    let meta = StepMeta::serve(None).at(Stage::Prepare);
    let (id, meta) = (ip.id.clone(), meta.with(Urgency::Close));
    builder.push(meta, text, Step::MarkFloatingIp { id, description });
}

pub(super) fn release(ip: &FloatingIp, meta: StepMeta, builder: &mut PlanBuilder) {
    let text = format!("release floating IP {}", ip.address);
    builder.push(meta, text, Step::ReleaseFloatingIp { id: ip.id.clone() });
}

fn detach(ip: &FloatingIp, meta: StepMeta, builder: &mut PlanBuilder) -> Readiness {
    let text = format!("detach floating IP {}", ip.address);
    builder.push(meta, text, Step::DetachFloatingIp { id: ip.id.clone() })
}
