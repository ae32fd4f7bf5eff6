//! A controller's calls, as the servers themselves recorded them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use serde::Deserialize;

use super::{Server, lab};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Call {
    /// Seconds since 1970, when the request arrived.
    pub time: f64,
    pub method: String,
    /// The path, with the version and the query.
    pub path: String,
    /// The status. At a proxy it is 0 until the server has answered.
    pub status: u16,
    /// How long the server took. A proxy does not record it.
    pub ms: f64,
    pub user_agent: String,
    pub user_id: Option<String>,
    pub project_id: Option<String>,
    /// Only a proxy records the request's body.
    #[serde(skip)]
    pub body: String,
}

impl Call {
    /// Returns when the server answered, on the clock of `time`.
    pub fn answered(&self) -> f64 {
        self.time + self.ms / 1000.0
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD")
    }

    /// The innermost collection: `members` for `/v2.0/lbaas/pools/<id>/members/<id>`.
    pub fn collection(&self) -> &str {
        let is_id = |segment: &str| segment.len() >= 32;
        let path = self.path.split('?').next().unwrap_or_default();
        path.rsplit('/')
            .find(|segment| !segment.is_empty() && !is_id(segment))
            .unwrap_or("")
    }

    pub fn is_on(&self, collection: &str) -> bool {
        self.collection() == collection
    }

    /// Returns the method and the collection, such as `POST members`.
    pub fn summary(&self) -> String {
        format!("{} {}", self.method, self.collection())
    }
}

/// Calls with a token of one project, other than the harness's and the servers' own.
///
/// A login, a version document and a 401 carry no project: count those at a [`super::Proxy`].
pub struct AccessLog {
    server: Server,
    project_id: String,
    offset: u64,
}

impl AccessLog {
    pub(super) fn from_now(server: Server, project_id: &str) -> Self {
        let offset = lab().access_logs[&server].metadata().unwrap().len();
        Self {
            server,
            project_id: project_id.into(),
            offset,
        }
    }

    pub fn all(&self) -> Vec<Call> {
        let mut log = File::open(&lab().access_logs[&self.server]).unwrap();
        let mut lines = String::new();
        log.seek(SeekFrom::Start(self.offset)).unwrap();
        log.read_to_string(&mut lines).unwrap();
        lines
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n') && line.contains(&self.project_id))
            .map(|line| serde_json::from_str::<Call>(line).unwrap())
            .filter(|call| call.project_id.as_ref() == Some(&self.project_id))
            // The Go controller's User-Agent starts the same way.
            .filter(|call| call.user_agent.starts_with("octavia-ingress-controller"))
            .collect()
    }

    pub fn reads(&self) -> Vec<Call> {
        self.all()
            .into_iter()
            .filter(|call| !call.is_write())
            .collect()
    }

    /// The summary of each write, refused ones included.
    pub fn writes(&self) -> Vec<String> {
        self.all()
            .iter()
            .filter(|call| call.is_write())
            .map(Call::summary)
            .collect()
    }
}
