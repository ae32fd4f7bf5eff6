//! Keeps passwords, tokens and keys out of errors and logs.

use itertools::Itertools;
use serde_json::Value;

pub const MASK: &str = "***";

/// Fields whose text is secret. `token` holds its own in `id`.
const SECRET_FIELDS: [&str; 3] = ["password", "secret", "payload"];

/// An echo may be cut short or escaped, so any stretch of a secret this long is masked too.
const TELLING_LENGTH: usize = 16;

/// The secrets of one request.
pub struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    /// Also returns `body` as it may be shown.
    pub fn new(token: Option<&str>, body: Option<&Value>) -> (Self, Option<String>) {
        let mut redactor = Self {
            secrets: token.map(str::to_owned).into_iter().collect(),
        };
        let shown = body.cloned().map(|mut body| {
            redactor.take_secrets(&mut body, "");
            body.to_string()
        });
        (redactor, shown)
    }

    /// `text` without whatever it echoes of the request's secrets.
    pub fn scrub(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.secrets.iter().filter(|secret| !secret.is_empty()) {
            let escaped = Value::from(secret.as_str()).to_string();
            text = text
                .replace(escaped.trim_matches('"'), MASK)
                .replace(secret, MASK);
        }
        let is_base64 = |c: &char| c.is_ascii_alphanumeric() || "+/=-_".contains(*c);
        let runs = text.chars().chunk_by(is_base64);
        let runs = runs.into_iter().map(|(_, run)| run.collect::<String>());
        runs.map(|run| {
            if self.reveals(&run) {
                MASK.to_owned()
            } else {
                run
            }
        })
        .collect()
    }

    fn reveals(&self, run: &str) -> bool {
        let start = run.get(..TELLING_LENGTH);
        start.is_some_and(|start| self.secrets.iter().any(|secret| secret.contains(start)))
    }

    fn take_secrets(&mut self, value: &mut Value, parent: &str) {
        for (name, field) in value.as_object_mut().into_iter().flatten() {
            let is_secret = SECRET_FIELDS.contains(&name.as_str())
                || (parent, name.as_str()) == ("token", "id");
            match field {
                Value::String(text) if is_secret => {
                    self.secrets.push(std::mem::replace(text, MASK.to_owned()))
                }
                _ => self.take_secrets(field, name),
            }
        }
    }
}

/// Cuts a text to `limit` bytes, and says how much is missing.
pub(super) fn shorten(text: &str, limit: usize) -> String {
    match text.split_at_checked(text.floor_char_boundary(limit)) {
        Some((start, rest)) if !rest.is_empty() => {
            format!("{start}... ({} more bytes)", rest.len())
        }
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_body_is_shown_without_its_secrets() {
        let body =
            json!({"password": {"user": {"id": "u", "password": "p"}}, "token": {"id": "t"}});
        assert_eq!(
            Redactor::new(None, Some(&body)).1.unwrap(),
            r#"{"password":{"user":{"id":"u","password":"***"}},"token":{"id":"***"}}"#
        );
    }

    #[test]
    fn an_echo_is_masked_even_if_escaped_or_cut_short() {
        let body = json!({"payload": "MIIKzQIBAzCCCpcGCSqGSIb3DQEHAaCC", "secret": "a\"b"});
        let (redactor, _) = Redactor::new(Some("gAAAAB"), Some(&body));
        assert_eq!(
            redactor.scrub(r#"'MIIKzQIBAzCCCpcGCSq...' and a\"b, a"b for gAAAAB are invalid"#),
            "'***...' and ***, *** for *** are invalid"
        );
    }
}
