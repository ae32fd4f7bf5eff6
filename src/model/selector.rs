//! Label selectors, in the syntax of `kubectl get --selector`.

use std::collections::BTreeMap;
use std::str::FromStr;

/// Nodes with one of these labels get no traffic unless `ingress.node-selector` says otherwise.
const EXCLUDED_BY_DEFAULT: [&str; 2] = [
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "node-role.kubernetes.io/master",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a label key")]
    Key(String),
    #[error("{0:?} is not a label value")]
    Value(String),
    #[error("{0:?} is not a whole number")]
    Number(String),
    #[error(
        "cannot read {0:?}: write key, !key, key=value, key!=value, key in (a,b), key notin (a,b), key>1 or key<1"
    )]
    Requirement(String),
}

/// Tests on labels, all of which must pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn default_for_nodes() -> Self {
        let tests = EXCLUDED_BY_DEFAULT.map(|key| (key.to_owned(), Test::Absent));
        Self(tests.into())
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let mut in_set = false;
        let requirements = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let requirements = requirements.map(|text| requirement(text.trim()));
        requirements.collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(text: &str) -> Result<(String, Test), Error> {
    if let Some(name) = text.strip_prefix('!') {
        return Ok((key(name.trim())?, Test::Absent));
    }
    let unreadable = || Error::Requirement(text.to_owned());
    let (name, rest) = text
        .find(|c: char| c.is_whitespace() || "=!<>(".contains(c))
        .and_then(|end| text.split_at_checked(end))
        .unwrap_or((text, ""));
    let after = |operator| rest.trim().strip_prefix(operator).map(str::trim);
    let set = |text: &str| {
        let inner = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        let values = inner.ok_or_else(unreadable)?.split(',');
        values.map(|it| value(it.trim())).collect::<Result<_, _>>()
    };
    let number = |text: &str| text.parse().map_err(|_| Error::Number(text.to_owned()));

    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(operand) = after("==").or_else(|| after("=")) {
        Test::In(vec![value(operand)?])
    } else if let Some(operand) = after("!=") {
        Test::NotIn(vec![value(operand)?])
    } else if let Some(operand) = after("in") {
        Test::In(set(operand)?)
    } else if let Some(operand) = after("notin") {
        Test::NotIn(set(operand)?)
    } else if let Some(operand) = after(">") {
        Test::Above(number(operand)?)
    } else if let Some(operand) = after("<") {
        Test::Below(number(operand)?)
    } else {
        return Err(unreadable());
    };
    Ok((key(name)?, test))
}

fn key(text: &str) -> Result<String, Error> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_word(name),
        None => is_word(text),
    };
    let key = text.to_owned();
    if valid { Ok(key) } else { Err(Error::Key(key)) }
}

fn value(text: &str) -> Result<String, Error> {
    if text.is_empty() || is_word(text) {
        Ok(text.to_owned())
    } else {
        Err(Error::Value(text.to_owned()))
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= 63 && is_made_of(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether `text` could name an object. Such text needs no escaping in a path or a selector.
pub fn is_dns_name(text: &str) -> bool {
    let letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && is_made_of(text, letter, "-.")
}

fn is_made_of(text: &str, letter: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(letter)
        && text.ends_with(letter)
        && text.chars().all(|c| letter(c) || inside.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn every_operator_means_what_it_does_to_kubectl() {
        let node = labels(&[("zone", "a"), ("example.com/edge", ""), ("cores", "8")]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&node);
        for text in [
            "",
            "zone",
            "! gpu",
            "zone=a",
            "zone == a",
            "example.com/edge=",
            "zone!=b",
            "gpu!=a",
            "zone in (b, a),cores>7",
            "zone notin(b,c) , gpu notin (a), cores < 9",
            "example.com/edge in ()",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
            "gpu",
            "!zone",
            "zone=b",
            "gpu=",
            "zone!=a",
            "zone in (b,c)",
            "zone notin (b,a)",
            "cores>8",
            "cores<8",
            "zone>0",
            "zone=a,gpu",
        ] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_refused_by_name() {
        for (text, error) in [
            ("zone=a,", Error::Key(String::new())),
            ("!zone=a", Error::Key("zone=a".into())),
            ("a/b/c", Error::Key("a/b/c".into())),
            ("zone=a b", Error::Value("a b".into())),
            ("zone=é", Error::Value("é".into())),
            ("cores>many", Error::Number("many".into())),
            ("zone in (a,b", Error::Requirement("zone in (a,b".into())),
            ("zone: a", Error::Requirement("zone: a".into())),
        ] {
            assert_eq!(text.parse::<Selector>(), Err(error), "{text}");
        }
    }

    #[test]
    fn the_default_leaves_out_masters_and_excluded_nodes() {
        let selected = |key| Selector::default_for_nodes().matches(&labels(&[(key, "")]));
        assert!(selected("node-role.kubernetes.io/worker"));
        assert!(!selected("node-role.kubernetes.io/master"));
        assert!(!selected(
            "node.kubernetes.io/exclude-from-external-load-balancers"
        ));
    }
}
