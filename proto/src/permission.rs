//! Permissions, and their form as text.

use std::{fmt, str::FromStr};

use crate::{
    Error, Result,
    v1::{Permission, ResourceKind, Right},
};

const NAME_BYTES_MAX: usize = 250;
const RIGHTS: [(Right, &str); 3] = [(Right::Read, "read"), (Right::Write, "write"), (Right::Manage, "manage")];
const KINDS: [(ResourceKind, &str); 5] = [
    (ResourceKind::Topic, "topic"),
    (ResourceKind::Group, "group"),
    (ResourceKind::Function, "function"),
    (ResourceKind::User, "user"),
    (ResourceKind::Cluster, "cluster"),
];

impl Permission {
    pub fn new(right: Right, kind: ResourceKind, name: impl Into<String>) -> Self {
        Self { right: right.into(), kind: kind.into(), name: name.into() }
    }

    /// Every right on everything, sorted.
    pub fn all() -> Vec<Self> {
        let every = |right, kind| Self::new(right, kind, if kind == ResourceKind::Cluster { "" } else { "*" });
        RIGHTS.into_iter().flat_map(|(right, _)| KINDS.map(|(kind, _)| every(right, kind))).collect()
    }

    /// Reads one, or several at once: `read,write:topic:payments`, or `all`.
    pub fn parse_many(text: &str) -> Result<Vec<Self>> {
        match text.split_once(':') {
            Some((rights, resource)) => rights.split(',').map(|right| format!("{right}:{resource}").parse()).collect(),
            None if text == "all" => Ok(Self::all()),
            None => Err(malformed(text)),
        }
    }

    /// Whether it is about this resource, whatever its right.
    pub fn covers(&self, kind: ResourceKind, name: &str) -> bool {
        self.kind() == kind && self.name.strip_suffix('*').map_or(self.name == name, |prefix| name.starts_with(prefix))
    }

    pub fn validate(&self) -> Result<()> {
        let stem = self.name.strip_suffix('*').unwrap_or(&self.name);
        let is_sound = self.right() != Right::Unspecified
            && self.kind() != ResourceKind::Unspecified
            && self.name.is_empty() == (self.kind() == ResourceKind::Cluster)
            && self.name.len() <= NAME_BYTES_MAX
            && stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
        if is_sound { Ok(()) } else { Err(malformed(&self.to_string())) }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.name.is_empty() { "" } else { ":" };
        write!(f, "{}:{}{separator}{}", word(&RIGHTS, self.right()), word(&KINDS, self.kind()), self.name)
    }
}

impl FromStr for Permission {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, ':');
        let (right, kind) = (value(&RIGHTS, parts.next()), value(&KINDS, parts.next()));
        let permission = Self::new(right, kind, parts.next().unwrap_or_default());
        permission.validate().map(|()| permission).map_err(|_| malformed(text))
    }
}

fn word<T: PartialEq>(words: &[(T, &'static str)], wanted: T) -> &'static str {
    words.iter().find(|(value, _)| *value == wanted).map_or("any", |(_, word)| word)
}

fn value<T: Copy + Default>(words: &[(T, &str)], wanted: Option<&str>) -> T {
    words.iter().find(|(_, word)| Some(*word) == wanted).map(|(value, _)| *value).unwrap_or_default()
}

fn malformed(text: &str) -> Error {
    let text = &text[..text.floor_char_boundary(300)];
    Error::invalid(format_args!(
        "{text:?} is not a permission: write read, write or manage, then topic, group, function or user, then a name \
         or a prefix with *, as in read:topic:payments.*; or manage:cluster"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_survives_the_trip_through_text() {
        for permission in Permission::all() {
            assert_eq!(permission.to_string().parse(), Ok(permission));
        }
        assert_eq!(Permission::parse_many("read,write:topic:a").unwrap()[1].to_string(), "write:topic:a");
        assert!(Permission::all().is_sorted());
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in [
            "",
            "read",
            "read:topic",
            "read:topic:",
            "any:topic:a",
            "read:topic:*a",
            "read:topic:a**",
            "read:cluster:a",
        ] {
            assert!(Permission::parse_many(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_star_makes_a_prefix() {
        let covers = |text: &str, name| text.parse::<Permission>().unwrap().covers(ResourceKind::Topic, name);
        assert!(
            covers("read:topic:pay*", "payments") && covers("read:topic:pay*", "pay") && covers("read:topic:*", "a")
        );
        assert!(
            !covers("read:topic:pay", "payments") && !covers("read:topic:pay*", "pa") && !covers("read:group:*", "a")
        );
    }
}
