//! Read without serde's typed errors, which quote the value that they refuse.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::Object;
use crate::certificate::Certificate;

/// The certificate and key in a Secret, or why there are none to use.
pub type Pair = Result<Arc<Certificate>, String>;

pub fn pair(secret: &Object) -> Pair {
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
    // The API server skips line breaks in base64, so manifests have them.
    BASE64_STANDARD
        .decode(encoded.replace(['\r', '\n'], ""))
        .map_err(|_| format!("its {key} is not base64"))
}
