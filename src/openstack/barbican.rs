//! Certificates, stored as Barbican secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::json;
use url::form_urlencoded;

use super::error::unless_gone;
use super::request::{PAYLOAD_TYPE, Request, id_in_reference, is_id};
use super::{Cloud, Error, Service};
use crate::balancer::{Id, StoredSecret};
use crate::certificate::Certificate;

/// The largest page that Barbican returns.
const PAGE: usize = 100;

#[derive(Deserialize)]
struct Page {
    secrets: Vec<Secret>,
    total: usize,
}

#[derive(Deserialize)]
struct Secret {
    secret_ref: String,
    name: Option<String>,
}

impl From<Secret> for StoredSecret {
    fn from(secret: Secret) -> Self {
        Self {
            id: id_in_reference(&secret.secret_ref),
            name: secret.name.unwrap_or_default(),
        }
    }
}

impl Cloud {
    /// The secrets whose names match an SQL `LIKE` pattern. `_` matches any character and case may
    /// be ignored, so compare the names before acting on them.
    pub async fn secrets(&self, like_pattern: &str) -> Result<Vec<StoredSecret>, Error> {
        // Barbican decodes the name twice.
        let name: String = form_urlencoded::byte_serialize(like_pattern.as_bytes()).collect();
        let list = Request::get(Service::KeyManager, &["secrets"])
            .query("name", name)
            .query("limit", PAGE);
        let mut secrets = Vec::new();
        let mut first_total = None;
        loop {
            let request = list.clone().query("offset", secrets.len());
            let answer = self.send(&request).await?;
            let page: Page = answer.json()?;
            // Paging by offset skips a secret when an earlier one is deleted.
            if *first_total.get_or_insert(page.total) != page.total {
                return Err(answer.unusable("the list changed between its pages"));
            }
            let is_empty = page.secrets.is_empty();
            secrets.extend(page.secrets.into_iter().map(StoredSecret::from));
            if is_empty || secrets.len() >= page.total {
                return Ok(secrets);
            }
        }
    }

    pub async fn secret(&self, id: &Id) -> Result<Option<StoredSecret>, Error> {
        if !is_id(id.as_str()) {
            return Ok(None);
        }
        let answer = unless_gone(self.send(&Request::secret(id)).await)?;
        answer
            .map(|answer| answer.json::<Secret>().map(Into::into))
            .transpose()
    }

    /// The certificate in a secret's payload. `None` if the secret is gone or holds anything else.
    pub async fn certificate(&self, id: &Id) -> Result<Option<Certificate>, Error> {
        if !is_id(id.as_str()) {
            return Ok(None);
        }
        let request = Request::get(Service::KeyManager, &["secrets", id.as_str(), "payload"]);
        let answer = unless_gone(self.send(&request.for_payload()).await)?;
        Ok(answer.and_then(|answer| Certificate::from_pkcs12(answer.bytes()).ok()))
    }

    pub(super) async fn store_secret(&self, name: &str, pkcs12: &[u8]) -> Result<Id, Error> {
        let body = json!({
            "name": name,
            "secret_type": "opaque",
            "payload_content_type": PAYLOAD_TYPE,
            "payload_content_encoding": "base64",
            "payload": STANDARD.encode(pkcs12),
        });
        let request = Request::post(Service::KeyManager, &["secrets"], body);
        let reference: String = self.fetch(&request, "secret_ref").await?;
        Ok(id_in_reference(&reference))
    }

    pub(super) async fn delete_secret(&self, id: &Id) -> Result<(), Error> {
        let request = Request::delete(Service::KeyManager, &["secrets", id.as_str()]);
        self.delete(&request).await
    }
}
