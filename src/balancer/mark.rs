//! Our stored format: the names and marks on cloud objects. Every later release must read them.
//!
//! A mark is `oic1:<cluster id>:<cluster name>:<class>:<namespace>:<owner>`. The cluster id
//! stands as it is, so that an operator can copy it; the rest are digests, so that a mark fits
//! beside names of any length in the 255 characters that the cloud allows.
//!
//! | Object | Field | Text |
//! |---|---|---|
//! | load balancer | description | `Kubernetes <owner> from cluster <name> [<mark>]` |
//! | floating IP | description | `Floating IP for Kubernetes <owner> [<mark>] from cluster <name>` |
//! | security group | description | `Kubernetes Ingress backends from cluster <name> [<mark>]` |
//! | listener | name | `<load balancer name> [oic1:<port>]` |
//! | secret | name | `<mark>:<source digest>:<fingerprint>:<source>` |
//!
//! Inside the brackets, one more word may follow the mark: [`Origin`] on a load balancer, and
//! `kept` on a floating IP. Magnum finds objects by the words around them.
//!
//! A listener's mark is short, because its load balancer already names the owner. The standard
//! listeners, `HTTP` on port 80 and `TERMINATED_HTTPS` on 443, are always ours and have no mark:
//! earlier releases wrote none, and after a rollback the Go controller finds them by the load
//! balancer's name. Any other listener without the mark for its port is left untouched.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{ListenerProtocol, Port};
use crate::model::{CONTROLLER, Name};

const FORMAT: &str = "oic1";
const PREFIX: &str = "kube_ingress_";
const KEPT: &str = "kept";
const TUNED: &str = "Set by Kubernetes: ";
const MAX_TEXT: usize = 255;
const MAX_CLUSTER_NAME: usize = 90;
const MAX_CLUSTER_ID: usize = 40;

/// The Ingress or group that a load balancer is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Owner {
    Ingress {
        namespace: String,
        name: String,
    },
    Group {
        namespace: String,
        name: String,
    },
    /// A group that an IngressClass sets, which spans namespaces.
    ClassGroup {
        name: String,
    },
}

impl Owner {
    /// The owner of the load balancer that an Ingress has to itself.
    pub fn alone(Name { namespace, name }: &Name) -> Self {
        let (namespace, name) = (namespace.clone(), name.clone());
        Self::Ingress { namespace, name }
    }

    /// Reads the owner with this key from a load balancer's name. Fails if the name was shortened.
    pub fn in_name(load_balancer: &str, key: &Key) -> Option<Self> {
        let (name, before, first) = load_balancer.rsplit('_').map(str::to_owned).next_tuple()?;
        let owners = [
            Self::alone(&Name::new(before, &name)),
            // This comes first, because a group without a namespace would have the same key.
            Self::ClassGroup { name: name.clone() },
            Self::Group {
                namespace: first,
                name,
            },
        ];
        owners.into_iter().find(|owner| owner.key() == *key)
    }

    /// The Ingress, unless it is a group.
    pub fn ingress(&self) -> Option<Name> {
        match self {
            Self::Ingress { namespace, name } => Some(Name::new(namespace, name)),
            Self::Group { .. } | Self::ClassGroup { .. } => None,
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Ingress { namespace, .. } | Self::Group { namespace, .. } => Some(namespace),
            Self::ClassGroup { .. } => None,
        }
    }

    pub fn key(&self) -> Key {
        Key(digest(&self.path(), 20))
    }

    /// The owner as part of a name. It is unique, as no Kubernetes name holds an underscore.
    fn path(&self) -> String {
        match self {
            Self::Ingress { namespace, name } => format!("{namespace}_{name}"),
            Self::Group { namespace, name } => format!("{namespace}_group_{name}"),
            Self::ClassGroup { name } => format!("_group_{name}"),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ingress { namespace, name } => write!(f, "Ingress {namespace}/{name}"),
            Self::Group { namespace, name } => write!(f, "Ingress group {namespace}/{name}"),
            Self::ClassGroup { name } => write!(f, "Ingress group {name}"),
        }
    }
}

/// The digest of an [`Owner`], which stands for the owner in a mark.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(String);

impl Key {
    /// The reverse of [`Key::as_str`].
    pub fn from_stored(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Which controller built a load balancer. Some defaults depend on this permanently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Created,
    /// The Go controller, with a listener on port 80.
    AdoptedWithHttp,
    /// The Go controller, with port 80 closed.
    AdoptedWithoutHttp,
}

impl Origin {
    fn word(self) -> Option<&'static str> {
        match self {
            Self::Created => None,
            Self::AdoptedWithHttp => Some("adopted-http"),
            Self::AdoptedWithoutHttp => Some("adopted"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub cluster_id: String,
    cluster_name: String,
    class: String,
    namespace: String,
    pub key: Key,
    word: Option<String>,
}

impl Mark {
    /// The mark in the description of a load balancer, floating IP or security group.
    pub fn in_description(description: &str) -> Option<Self> {
        let start = description.rfind(&format!("[{FORMAT}:"))?;
        let (inside, _) = description.get(start + 1..)?.split_once(']')?;
        let mut words = inside.split(' ');
        let mark = Self::in_secret_name(words.next()?)?;
        Some(Self {
            word: words.next().map(str::to_owned),
            ..mark
        })
    }

    pub fn in_secret_name(name: &str) -> Option<Self> {
        let (format, id, cluster_name, class, namespace, key) = name.split(':').next_tuple()?;
        (format == FORMAT).then(|| Self {
            cluster_id: id.to_owned(),
            cluster_name: cluster_name.to_owned(),
            class: class.to_owned(),
            namespace: namespace.to_owned(),
            key: Key::from_stored(key),
            word: None,
        })
    }

    pub fn origin(&self) -> Origin {
        [Origin::AdoptedWithHttp, Origin::AdoptedWithoutHttp]
            .into_iter()
            .find(|origin| origin.word() == self.word.as_deref())
            .unwrap_or_default()
    }

    /// Whether this floating IP outlives its load balancer.
    pub fn is_kept(&self) -> bool {
        self.word.as_deref() == Some(KEPT)
    }

    pub fn shares_namespace_with(&self, owner: &Owner) -> bool {
        self.namespace == namespace_digest(owner.namespace())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, name, class) = (&self.cluster_id, &self.cluster_name, &self.class);
        let (namespace, Key(key)) = (&self.namespace, &self.key);
        write!(f, "{FORMAT}:{id}:{name}:{class}:{namespace}:{key}")?;
        self.word.iter().try_for_each(|word| write!(f, " {word}"))
    }
}

/// This controller, as its marks name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster_name: String,
    pub class: String,
    /// The `spec.controller` of the IngressClasses that this controller handles.
    pub controller: String,
    cluster_id: String,
}

impl Identity {
    pub fn new(cluster_name: &str, cluster_id: &str, class: &str) -> Self {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let fits = cluster_id.len() <= MAX_CLUSTER_ID && cluster_id.chars().all(plain);
        Self {
            cluster_name: cluster_name.to_owned(),
            class: class.to_owned(),
            controller: CONTROLLER.to_owned(),
            // A digest is plain itself, so copying it into `cluster-id` names the same cluster.
            cluster_id: if fits {
                cluster_id.to_owned()
            } else {
                digest(cluster_id, 32)
            },
        }
    }

    pub fn with_controller(self, controller: &str) -> Self {
        let controller = controller.to_owned();
        Self { controller, ..self }
    }

    /// The `cluster-name` as marks and state annotations have it. It includes a `controller-name`
    /// other than the default, so that two installations in one cluster own different objects.
    pub fn installation(&self) -> String {
        match self.controller.as_str() {
            CONTROLLER => self.cluster_name.clone(),
            controller => format!("{}@{controller}", self.cluster_name),
        }
    }

    pub fn is_cluster_of(&self, mark: &Mark) -> bool {
        mark.cluster_id == self.cluster_id
    }

    /// Whether the mark is ours. Either `cluster-name` or `ingress.class` may have changed since it
    /// was written. If both differ, the object belongs to another controller in this cluster.
    pub fn owns(&self, mark: &Mark) -> bool {
        self.is_cluster_of(mark)
            && (mark.class == digest(&self.class, 8)
                || mark.cluster_name == digest(&self.installation(), 8))
    }

    /// Whether the mark is ours, and names the load balancer `key`.
    pub fn owns_for(&self, key: &Key, mark: Option<Mark>) -> bool {
        mark.is_some_and(|mark| mark.key == *key && self.owns(&mark))
    }

    /// Whether the mark was made with exactly our settings. Only such objects can be garbage.
    pub fn wrote(&self, mark: &Mark) -> bool {
        self.is_cluster_of(mark)
            && mark.class == digest(&self.class, 8)
            && mark.cluster_name == digest(&self.installation(), 8)
    }

    pub fn load_balancer_name(&self, owner: &Owner) -> String {
        let name = format!("{PREFIX}{}_{}", self.cluster_name, owner.path());
        shorten(name, MAX_TEXT)
    }

    pub fn load_balancer_description(&self, owner: &Owner, origin: Origin) -> String {
        let mark = self.mark(owner, origin.word());
        let tail = format!(" from cluster {} [{mark}]", self.short_cluster_name());
        fit(format!("Kubernetes {owner}"), &tail)
    }

    pub fn floating_ip_description(&self, owner: &Owner, kept: bool) -> String {
        let mark = self.mark(owner, kept.then_some(KEPT));
        let tail = format!(" [{mark}] from cluster {}", self.short_cluster_name());
        fit(format!("Floating IP for Kubernetes {owner}"), &tail)
    }

    pub fn security_group_name(&self) -> String {
        shorten(format!("{PREFIX}{}", self.cluster_name), MAX_TEXT)
    }

    pub fn security_group_description(&self) -> String {
        let (name, cluster) = (String::new(), self.short_cluster_name());
        let mark = self.mark(&Owner::ClassGroup { name }, None);
        format!("Kubernetes Ingress backends from cluster {cluster} [{mark}]")
    }

    /// The name of a Barbican secret. `source` is the Kubernetes Secret, as `namespace/name`.
    pub fn secret_name(&self, owner: &Owner, source: &str, fingerprint: &str) -> String {
        let mark = self.mark(owner, None);
        let name = format!("{mark}:{}:{fingerprint}:{source}", digest(source, 16));
        shorten(name, MAX_TEXT)
    }

    /// An SQL `LIKE` pattern for the secrets of one load balancer, or of the whole cluster.
    pub fn secret_pattern(&self, key: Option<&Key>) -> String {
        let owner = key.map(|Key(key)| format!(":{key}:%")).unwrap_or_default();
        format!("{FORMAT}:{}:%{owner}", self.cluster_id)
    }

    fn mark(&self, owner: &Owner, word: Option<&str>) -> Mark {
        Mark {
            cluster_id: self.cluster_id.clone(),
            cluster_name: digest(&self.installation(), 8),
            class: digest(&self.class, 8),
            namespace: namespace_digest(owner.namespace()),
            key: owner.key(),
            word: word.map(str::to_owned),
        }
    }

    fn short_cluster_name(&self) -> String {
        shorten(self.cluster_name.clone(), MAX_CLUSTER_NAME)
    }
}

/// The description of a floating IP, changed to say that the address is kept.
pub fn kept(description: &str) -> Option<String> {
    let (head, rest) = description.rsplit_once(&format!(" [{FORMAT}:"))?;
    let (_, tail) = rest.split_once(']')?;
    let mark = Mark {
        word: Some(KEPT.to_owned()),
        ..Mark::in_description(description)?
    };
    Some(fit(head.to_owned(), &format!(" [{mark}]{tail}")))
}

/// Whether the secret of this name was made from the Kubernetes Secret `source`.
pub fn secret_is_from(name: &str, source: &str) -> bool {
    name.split(':').nth(6) == Some(&digest(source, 16))
}

/// The fingerprint of the certificate in the secret of this name.
pub fn secret_fingerprint(name: &str) -> Option<&str> {
    name.split(':').nth(7)
}

/// The name of a new listener. It carries the mark, unless the listener is a standard one.
pub fn listener_name(load_balancer: &str, port: Port, protocol: ListenerProtocol) -> String {
    match is_standard(port, protocol) {
        true => load_balancer.to_owned(),
        false => fit(load_balancer.to_owned(), &format!(" [{FORMAT}:{port}]")),
    }
}

/// Whether a listener on one of our load balancers is ours.
pub fn is_our_listener(name: &str, port: Port, protocol: ListenerProtocol) -> bool {
    is_standard(port, protocol) || name.ends_with(&listener_name("", port, protocol))
}

fn is_standard(port: Port, protocol: ListenerProtocol) -> bool {
    use ListenerProtocol::{Http, TerminatedHttps};
    matches!(
        (port, protocol),
        (Port::HTTP, Http) | (Port::HTTPS, TerminatedHttps)
    )
}

/// A pool's name, from words that distinguish it from the other pools of its load balancer.
pub fn pool_name(words: &[&str]) -> String {
    shorten(format!("{PREFIX}{}", words.join("_")), MAX_TEXT)
}

/// The name of the pool that never has members, and so answers 503.
pub fn closed_pool() -> String {
    pool_name(&["closed"])
}

/// The name of the pool of `ingress.default-backend-service`.
pub fn default_pool() -> String {
    pool_name(&["default"])
}

/// The reverse of [`pool_name`]. Of a name that was shortened, the last word is incomplete.
pub fn pool_words(name: &str) -> Vec<&str> {
    let words = name.strip_prefix(PREFIX).map(|words| words.split('_'));
    words.into_iter().flatten().collect()
}

pub fn may_be_shortened(name: &str) -> bool {
    name.len() == MAX_TEXT
}

pub fn is_pool_name(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// The description of a listener on which we set these fields of [`super::Tuning`].
pub fn tuned<'a>(fields: impl IntoIterator<Item = &'a str>) -> String {
    match fields.into_iter().join(" ") {
        fields if fields.is_empty() => fields,
        fields => format!("{TUNED}{fields}"),
    }
}

/// The reverse of [`tuned`].
pub fn tuned_fields(description: &str) -> impl Iterator<Item = &str> {
    let fields = description.strip_prefix(TUNED).unwrap_or_default();
    fields.split_whitespace()
}

/// The first `digits` hex digits of the text's SHA-256.
pub fn digest(text: &str, digits: usize) -> String {
    let mut hex = hex::encode(Sha256::digest(text));
    hex.truncate(digits);
    hex
}

/// Cuts a text to `limit` bytes. A cut text ends in its digest, so distinct texts stay distinct.
pub fn shorten(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let tail = format!("-{}", digest(&text, 16));
        text.truncate(text.floor_char_boundary(limit.saturating_sub(tail.len())));
        text.push_str(&tail);
    }
    text
}

/// Joins `head` and `tail` within the cloud's limit. Only `head` is cut, as no code reads it.
fn fit(mut head: String, tail: &str) -> String {
    head.truncate(head.floor_char_boundary(MAX_TEXT.saturating_sub(tail.len())));
    head + tail
}

fn namespace_digest(namespace: Option<&str>) -> String {
    digest(namespace.unwrap_or_default(), 16)
}
