//! Reads whole collections.
//!
//! No link in an answer is followed: Octavia's drop the filters, and behind a proxy they may name
//! an inner host. Filters are checked again here, because Pike ignores those it does not know.

use std::collections::HashSet;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::request::Request;
use super::{Cloud, Error, Service};

const MAX_OBJECTS: usize = 100_000;

/// A collection of Octavia or Neutron, narrowed down.
pub struct Listing {
    request: Request,
    /// The key of the array in the answer.
    key: String,
    filters: Vec<(&'static str, String)>,
}

impl Listing {
    pub fn new(service: Service, path: &[&str]) -> Self {
        Self {
            request: Request::get(service, path),
            key: path.last().unwrap_or(&"").replace('-', "_"),
            filters: Vec::new(),
        }
    }

    /// Keeps only the objects whose `field` is `value`.
    pub fn filter(mut self, field: &'static str, value: &str) -> Self {
        self.filters.push((field, value.to_owned()));
        self.hint(field, value)
    }

    /// Adds a filter that is not a plain field of the objects, so the caller has to check it.
    pub fn hint(mut self, name: &'static str, value: &str) -> Self {
        self.request = self.request.query(name, value);
        self
    }

    /// Trims the answer to `fields`, and those that paging and `list_own` need.
    pub fn fields(self, fields: &[&str]) -> Self {
        let fields = ["id", "project_id"].iter().chain(fields);
        fields.fold(self, |listing, field| listing.hint("fields", field))
    }

    /// Whether an object passes the filters. If it lacks a field, the server's filtering is
    /// trusted.
    fn admits(&self, object: &Value) -> bool {
        let mut filters = self.filters.iter();
        filters.all(|(field, wanted)| object.get(field).is_none_or(|value| value == wanted))
    }
}

impl Cloud {
    /// Lists the objects of our project. An admin would otherwise see those of every project.
    pub(super) async fn list_own<T: DeserializeOwned>(
        &self,
        listing: Listing,
    ) -> Result<Vec<T>, Error> {
        let session = self.session().await?;
        self.list(listing.filter("project_id", &session.identity.project_id))
            .await
    }

    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        listing: Listing,
    ) -> Result<Vec<T>, Error> {
        let mut objects = Vec::new();
        let mut seen = HashSet::new();
        let mut request = listing.request.clone();
        loop {
            let answer = self.send(&request).await?;
            let mut page: Value = answer.json()?;
            let Some(Value::Array(items)) = page.get_mut(&listing.key).map(Value::take) else {
                return Err(answer.unusable(format!("it has no list of {}", listing.key)));
            };
            let mut marker = None;
            let is_last = items.is_empty() || !has_next(&page, &listing.key);
            for item in items {
                let id = item.get("id").and_then(Value::as_str).map(str::to_owned);
                let id = id.ok_or_else(|| answer.unusable("an object has no id"))?;
                if seen.insert(id.clone()) {
                    marker = Some(id);
                    if listing.admits(&item) {
                        let object = serde_json::from_value(item);
                        objects.push(object.map_err(|error| answer.unusable(error))?);
                    }
                }
            }
            match marker {
                _ if is_last => return Ok(objects),
                Some(marker) if seen.len() < MAX_OBJECTS => {
                    request = listing.request.clone().query("marker", marker)
                }
                // Part of a list must never pass for all of it.
                _ => return Err(answer.unusable("the list does not end")),
            }
        }
    }
}

fn has_next(page: &Value, key: &str) -> bool {
    let links = page.get(format!("{key}_links")).and_then(Value::as_array);
    links.into_iter().flatten().any(|it| it["rel"] == "next")
}
