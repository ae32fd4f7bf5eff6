//! Decodes a TLS Secret. It avoids serde's typed errors, which quote the rejected value.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::object::Object;
use crate::certificate::Certificate;

/// The certificate and key in a Secret, or the reason that they cannot be used.
pub type KeyPair = Result<Arc<Certificate>, String>;

pub fn key_pair(secret: &Object) -> KeyPair {
    let (chain, key) = (entry(secret, "tls.crt")?, entry(secret, "tls.key")?);
    Certificate::from_pem(&chain, &key)
        .map(Arc::new)
        .map_err(|error| error.to_string())
}

fn entry(secret: &Object, key: &str) -> Result<Vec<u8>, String> {
    if let Some(text) = secret.string_data.get(key).and_then(Value::as_str) {
        return Ok(text.into());
    }
    let encoded = secret.data.get(key).and_then(Value::as_str);
    let encoded = encoded.ok_or_else(|| format!("it has no {key}"))?;
    // Manifests may have line breaks in base64, as the API server ignores them.
    BASE64_STANDARD
        .decode(encoded.replace(['\r', '\n'], ""))
        .map_err(|_| format!("its {key} is not base64"))
}
