//! Finds and reads the files and variables that hold settings, and stacks them as layers.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::error::{Error, Origin};
use super::settings::{Layer, Settings};
use super::{keys, values, yaml};

/// Environment variables by name.
pub type Environment = BTreeMap<String, String>;

pub struct Loader<'a> {
    pub environment: &'a Environment,
    pub read: &'a dyn Fn(&Path) -> io::Result<Vec<u8>>,
}

pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
}

impl Loader<'_> {
    pub fn stack(&self, path: &Path) -> Result<Settings, Error> {
        let text = self.text(path).map_err(|cause| Error::Read {
            path: path.to_owned(),
            cause,
        })?;
        let config = yaml::flatten(path, &text, &keys::in_config)?;
        let mut settings = Settings {
            config_file: path.to_owned(),
            layers: vec![config],
        };
        if let Some(file) = self.named_by(&settings, "openstack.credentials-file")? {
            let credentials = yaml::flatten(&file.path, &file.text, &keys::in_credentials)?;
            settings.layers.insert(0, credentials);
        }
        // The variables are read first, as they can name the cloud, but clouds.yaml outranks them.
        let at = settings.layers.len();
        settings.layers.push(self.variables());
        let clouds = self.clouds(&settings)?;
        settings.layers.splice(at..at, clouds);
        Ok(settings)
    }

    /// Reads the file whose path is the value of `key`.
    pub fn named_by(&self, settings: &Settings, key: &str) -> Result<Option<TextFile>, Error> {
        let Some((entry, path)) = settings.entry(key).zip(settings.get(key, values::path)?) else {
            return Ok(None);
        };
        match self.text(&path) {
            Ok(text) => Ok(Some(TextFile { path, text })),
            Err(cause) => Err(Error::ReadNamed {
                origin: entry.origin.clone(),
                key: key.to_owned(),
                path,
                cause,
            }),
        }
    }

    fn text(&self, path: &Path) -> io::Result<String> {
        let bytes = (self.read)(path)?;
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            (_, _, true) => Err(io::Error::other("it is not UTF-8: save it as UTF-8")),
        }
    }

    fn first_found(&self, paths: &[PathBuf]) -> Result<Option<TextFile>, Error> {
        for path in paths.iter().cloned() {
            match self.text(&path) {
                Ok(text) => return Ok(Some(TextFile { path, text })),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(Error::Read { path, cause }),
            }
        }
        Ok(None)
    }

    fn variables(&self) -> Layer {
        let mut layer = Layer::default();
        for (name, key) in keys::VARIABLES {
            if let Some(value) = self.environment.get(*name) {
                let key = format!("openstack.{key}");
                layer.set(key, value.clone(), Origin::Variable(name));
            }
        }
        layer
    }

    /// Reads secure.yaml and clouds.yaml, if the settings ask for a cloud.
    fn clouds(&self, settings: &Settings) -> Result<Vec<Layer>, Error> {
        let implied = settings.choose(&["openstack.cloud", "openstack.clouds-file"]);
        if !settings.get_or("openstack.use-clouds", values::boolean, implied.is_some())? {
            return Ok(Vec::new());
        }
        let clouds = self.clouds_file(settings)?;
        let secure = match self.environment.get("OS_CLIENT_SECURE_FILE") {
            Some(path) => PathBuf::from(path),
            None => clouds.path.with_file_name("secure.yaml"),
        };
        let secure = self.first_found(&[secure])?;
        let cloud = choose_cloud(&clouds, settings.get("openstack.cloud", values::text)?)?;
        let schema = |path: &str| keys::in_clouds(&cloud, path);
        let files = secure.iter().chain([&clouds]);
        files
            .map(|file| yaml::flatten(&file.path, &file.text, &schema))
            .collect()
    }

    fn clouds_file(&self, settings: &Settings) -> Result<TextFile, Error> {
        if let Some(file) = self.named_by(settings, "openstack.clouds-file")? {
            return Ok(file);
        }
        let home = self.environment.get("HOME");
        let usual = [
            Some(PathBuf::from(".")),
            home.map(|home| Path::new(home).join(".config/openstack")),
            Some(PathBuf::from("/etc/openstack")),
        ];
        let usual = usual.into_iter().flatten().collect_vec();
        let paths = usual.iter().map(|folder| folder.join("clouds.yaml"));
        self.first_found(&paths.collect_vec())?
            .ok_or_else(|| Error::FindClouds {
                searched: usual.iter().map(|folder| folder.display()).join(", "),
            })
    }
}

/// Returns the cloud that was asked for, or else the file's only cloud.
fn choose_cloud(file: &TextFile, wanted: Option<String>) -> Result<String, Error> {
    #[derive(Default, Deserialize)]
    struct Names {
        clouds: BTreeMap<String, IgnoredAny>,
    }

    // This first pass reports bad syntax without quoting the file.
    yaml::flatten(&file.path, &file.text, &|path| keys::in_clouds("", path))?;
    let Names { clouds } = serde_saphyr::from_str(&file.text).unwrap_or_default();
    let chosen = match wanted {
        Some(name) => clouds.contains_key(&name).then_some(name),
        None => clouds.keys().exactly_one().ok().cloned(),
    };
    chosen.ok_or_else(|| Error::ChooseCloud {
        path: file.path.clone(),
        known: clouds.keys().join(", "),
    })
}
