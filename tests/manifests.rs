//! The shipped manifests configure the controller in its own terms.

use std::{error::Error, io, path::Path};

use k8s_openapi::api::core::v1::Secret;
use octavia_ingress_controller::config::{Config, Environment};

const CONFIG: &str = include_str!("../manifests/config.yaml");
const SECRET: &str = include_str!("../manifests/secret.yaml");

#[test]
fn the_config_and_the_secret_load_without_a_warning() -> Result<(), Box<dyn Error>> {
    let secret: Secret = serde_saphyr::from_str(SECRET)?;
    let files = secret.string_data.unwrap_or_default();
    let read = |path: &Path| match path.to_str() {
        Some("config.yaml") => Ok(CONFIG.into()),
        Some("/etc/octavia-ingress/credentials/credentials.yaml") => {
            Ok(files["credentials.yaml"].clone().into())
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    };
    let loaded = Config::load_from(Path::new("config.yaml"), &Environment::new(), &read)?;
    assert!(loaded.warnings.is_empty(), "{:?}", loaded.warnings);
    Ok(())
}
