//! Flattens a YAML file into dotted keys.
//!
//! A schema guides the parser, because YAML alone would guess types: `password: 007` has to stay
//! the text `007`. Keys match in any case, as they do for the Go controller.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::error::{Error, Origin, Warning};
use super::keys::{self, Shape};
use super::settings::{Entry, Layer};

pub fn flatten(path: &Path, text: &str, schema: &dyn Fn(&str) -> Shape) -> Result<Layer, Error> {
    let mut walk = Walk {
        file: path.into(),
        schema,
        layer: Layer::default(),
        last_key: None,
    };
    let root = Section {
        walk: &mut walk,
        prefix: String::new(),
    };
    match serde_saphyr::with_deserializer_from_str(text, |yaml| root.deserialize(yaml)) {
        Ok(()) => Ok(walk.layer),
        Err(error) => Err(walk.explain(error.without_snippet())),
    }
}

struct Walk<'a> {
    file: Arc<Path>,
    schema: &'a dyn Fn(&str) -> Shape,
    layer: Layer,
    /// The key that was read last, and its line.
    last_key: Option<(String, u64)>,
}

impl Walk<'_> {
    fn origin(&self, line: u64) -> Origin {
        let path = Arc::clone(&self.file);
        Origin::File { path, line }
    }

    /// Builds our error from the kind and place of the parser's, whose message quotes the input.
    fn explain(&self, error: &serde_saphyr::Error) -> Error {
        use serde_saphyr::Error as Yaml;

        let last_line = self.last_key.as_ref().map_or(1, |(_, line)| *line);
        let line = error.location().map_or(last_line, |at| at.line());
        let origin = self.origin(line);
        let shape = self.last_key.as_ref().map(|(key, _)| (self.schema)(key));
        let problem = match (error, shape) {
            (Yaml::DuplicateMappingKey { key, .. }, _) => {
                let key = printable(key.as_deref().unwrap_or_default());
                let problem = format!("the key {key} appears twice");
                return Error::Parse { origin, problem };
            }
            (Yaml::MultipleDocuments { .. }, _) => "expected one YAML document, found several",
            (Yaml::ExternalMessage { .. } | Yaml::UnknownAnchor { .. }, _) => {
                "not valid YAML: indent with spaces, write `key: value`, and quote values that hold punctuation"
            }
            (_, Some(Shape::Value(_))) => "expected one value: quote it if it holds punctuation",
            (_, Some(Shape::List(_))) => "expected a value or a list of values",
            _ => "expected lines of `key: value`",
        };
        let problem = match &self.last_key {
            Some((key, _)) if line == last_line => format!("{}: {problem}", printable(key)),
            Some((key, _)) => format!("after {}: {problem}", printable(key)),
            None => problem.to_owned(),
        };
        Error::Parse { origin, problem }
    }
}

/// Cuts a key at its first unusual character, as `password:hunter2` is parsed as one key.
fn printable(key: &str) -> String {
    let is_plain = |c: &char| c.is_alphanumeric() || "-_.".contains(*c);
    key.chars().take_while(is_plain).take(100).collect()
}

struct Section<'w, 'a> {
    walk: &'w mut Walk<'a>,
    prefix: String,
}

impl<'de> DeserializeSeed<'de> for Section<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Section<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a section")
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { walk, prefix } = self;
        while let Some(name) = map.next_key::<Spanned<String>>()? {
            let path = format!("{prefix}{}", name.value.to_lowercase());
            let line = name.referenced.line();
            let origin = walk.origin(line);
            walk.last_key = Some((path.clone(), line));
            match (walk.schema)(&path) {
                Shape::Section => {
                    let prefix = format!("{path}.");
                    map.next_value_seed(Section { walk, prefix })?;
                }
                Shape::Value(key) => {
                    let value = map.next_value::<Option<String>>()?;
                    walk.layer.set(key, value.unwrap_or_default(), origin);
                }
                Shape::List(key) => {
                    if let Some(List(values)) = map.next_value()? {
                        walk.layer.entries.insert(key, Entry { values, origin });
                    }
                }
                Shape::Unknown => {
                    // A key without a value sets nothing, and may be the tail of a password
                    // that was cut at a comma.
                    if map.next_value::<Option<IgnoredAny>>()?.is_some() {
                        walk.layer.warnings.push(Warning {
                            origin,
                            key: printable(&path),
                            nearest: keys::nearest(&printable(&path)),
                        });
                    }
                }
                Shape::Foreign => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}

/// A YAML list, or one scalar with commas or spaces between the items.
struct List(Vec<String>);

impl<'de> de::Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for List {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a list")
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<Self, E> {
        let items = text.split([',', ' ']).filter(|item| !item.is_empty());
        self.0.extend(items.map(str::to_owned));
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}
