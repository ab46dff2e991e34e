//! JSON values that know their keys, so that a refusal can name them.

use serde_json::Value;

use super::Result;
use crate::ConfigError;

/// An error quotes this much of a value.
const QUOTED: usize = 80;

/// A missing key is a null.
#[derive(Clone)]
pub struct Json<'a> {
    pub key: String,
    value: &'a Value,
}

impl<'a> Json<'a> {
    pub fn root(value: &'a Value) -> Result<Self> {
        let root = Self { key: String::new(), value };
        let named = Self { key: "the configuration".to_owned(), value };
        if value.is_object() { Ok(root) } else { Err(named.refuse("an object")) }
    }

    pub fn get(&self, key: &str) -> Self {
        let dot = if self.key.is_empty() { "" } else { "." };
        Self { key: format!("{}{dot}{key}", self.key), value: &self.value[key] }
    }

    /// The first of `keys` that exists, or else the first.
    pub fn first(&self, keys: &[&str]) -> Self {
        let found = keys.iter().map(|key| self.get(key)).find(Self::exists);
        found.unwrap_or_else(|| self.get(keys[0]))
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn refuse(&self, needs: impl Into<String>) -> ConfigError {
        let has = match self.value {
            Value::Null => "missing".to_owned(),
            value => value.to_string().chars().take(QUOTED).collect(),
        };
        ConfigError::Unsupported { key: self.key.clone(), has, needs: needs.into() }
    }

    /// What `choices` has for the value, in any letter case. A missing one is `"null"`.
    pub fn choose<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names = choices.iter().map(|&(name, _)| name).filter(|&name| name != "null");
            self.refuse(Vec::from_iter(names).join(" or "))
        })
    }

    /// Refuses any value but one of `names`.
    pub fn require(&self, names: &[&str]) -> Result<()> {
        self.choose(&Vec::from_iter(names.iter().map(|&name| (name, ()))))
    }

    /// Refuses a feature that is switched on.
    pub fn forbid(&self, why: &str) -> Result<()> {
        let is_off = match self.value {
            Value::Null | Value::Bool(false) => true,
            Value::Object(members) => members.is_empty(),
            _ => false,
        };
        if is_off { Ok(()) } else { Err(self.refuse(format!("absent, as {why}"))) }
    }

    pub fn flag(&self, default: bool) -> Result<bool> {
        self.choose(&[("null", default), ("true", true), ("false", false)])
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.refuse("a string"))
    }

    /// The strings of a list, or of a list of lists.
    pub fn strings(&self) -> Result<Vec<&'a str>> {
        let items = match self.value {
            Value::Null => &[][..],
            Value::Array(items) => items,
            _ => return Err(self.refuse("a list of names")),
        };
        let flat = |item: &'a Value| item.as_array().map_or(std::slice::from_ref(item), |all| all);
        let strings: Option<_> = items.iter().flat_map(flat).map(Value::as_str).collect();
        strings.ok_or_else(|| self.refuse("a list of names"))
    }

    pub fn members(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(all) => Ok(all.keys().map(|key| (&key[..], self.get(key))).collect()),
            _ => Err(self.refuse("an object")),
        }
    }
}
