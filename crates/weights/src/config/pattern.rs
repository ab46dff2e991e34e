//! The ways in which configurations name layers.

use regex_lite::{Regex, RegexBuilder};

use super::{Json, Result};
use crate::ConfigError;

/// Many times what a pattern for a layer's name compiles to.
const MAX_REGEX_BYTES: usize = 1 << 18;

#[derive(Clone, Debug)]
pub enum Pattern {
    Exact(String),
    /// Whole parts of a name, from anywhere in it.
    Parts(String),
    Regex(Regex),
    Any,
}

impl Pattern {
    /// A module's name or a part of one, in which `*` stands for anything.
    pub fn module(name: &str, list: &Json<'_>) -> Result<Self> {
        // transformers also takes a regular expression, whose `.*` and `\.` mean the same.
        let name = name.trim_end_matches('$').replace(r"\.", ".");
        let name = name.strip_prefix(".*").map_or(name.clone(), |rest| format!("*{rest}"));
        let name = name.trim_matches('.');
        if name.contains(['\\', '(', '[', '|', '+', '?', '^']) {
            let (key, pattern) = (list.key.clone(), name.to_owned());
            return Err(ConfigError::Pattern { key, pattern, cause: "only `*` is special".into() });
        }
        if !name.contains('*') {
            return Ok(Self::Parts(name.to_owned()));
        }
        let wild = Vec::from_iter(name.split('*').map(regex_lite::escape)).join(".*");
        Self::regex(&format!(r"(.*\.)?{wild}(\.|$)"), list)
    }

    /// As Python's `re.match`, it starts where the name does, and can end anywhere.
    pub fn regex(pattern: &str, list: &Json<'_>) -> Result<Self> {
        let regex =
            RegexBuilder::new(&format!("^(?:{pattern})")).size_limit(MAX_REGEX_BYTES).build();
        regex.map(Self::Regex).map_err(|cause| ConfigError::Pattern {
            key: list.key.clone(),
            pattern: pattern.to_owned(),
            cause: cause.to_string(),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Parts(parts) => {
                let starts = name.match_indices('.').map(|(dot, _)| dot + 1).chain([0]);
                let mut rests = starts.filter_map(|start| name[start..].strip_prefix(parts));
                rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
            }
            Self::Regex(regex) => regex.is_match(name),
            Self::Any => true,
        }
    }
}
