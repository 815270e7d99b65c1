//! Whether a credential is good, and what it allows. All of it follows from one catalog.

use std::collections::BTreeSet;

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, CertificateRecord, FunctionRecord, UserRecord, actor::Credential},
    subjects,
    v1::{Permission, ResourceKind as Kind, Right, Session, Token},
};
use cauce_record::text::quote;

use crate::{
    catalog::{Catalog, Group},
    controller::OWN_PREFIX,
};

/// In a [`Need`], any one of the three.
pub const ANY: Right = Right::Unspecified;

/// Something that an operation requires of its caller.
pub enum Need {
    Cluster(Right),
    /// An empty name is the caller's.
    User(Right, String),
    /// Write or manage, since taking credentials away should not take the right to use them.
    Revoke(String),
    Topic(Right, String),
    Function(Right, String),
    /// A group of outside clients, which need not exist.
    Outside(Right, String),
    /// Whichever of those two has the name.
    Group(Right, String),
    /// To read a topic. One of dead letters holds other topics' records, so it takes the right to read those too.
    Records(String),
    /// To read all the topics that a function or group reads, whose records its dead letters, state and errors show.
    Sources(String),
    /// To read the group and the topic of a session.
    Member(Option<Session>),
    /// To read a queue, by its id.
    Worker(u64),
    /// The right on the subject's topic. Anyone may read a shared subject, and changing one is as if it were a topic.
    Schema(Right, String),
    Each(Vec<Need>),
}

impl Need {
    /// What a function needs of its owner.
    pub fn to_run(function: &FunctionRecord) -> Vec<Self> {
        let writes = function.outputs.iter().map(|output| Self::Topic(Right::Write, output.name.clone()));
        sources_of(function).map(|name| Self::Records(name.to_owned())).chain(writes).collect()
    }
}

pub struct Rights<'a> {
    catalog: &'a Catalog,
    user: Option<&'a UserRecord>,
    /// Of a token.
    scope: Option<&'a [Permission]>,
    is_broker: bool,
}

impl<'a> Rights<'a> {
    /// Fails unless the credential is good.
    pub fn of(catalog: &'a Catalog, actor: &Actor, now: i64) -> Result<Self> {
        let refusal = |message: String| Error::new(Reason::Unauthenticated, message);
        let check = |what: &dyn Fn() -> String, revoked_at: Option<i64>, expires_at| match revoked_at {
            Some(_) => Err(refusal(format!("{} has been revoked: get another", what()))),
            None if expires_at <= now => Err(refusal(format!("{} has expired: get another", what()))),
            None => Ok(()),
        };
        let rights = Self::of_user(catalog, &actor.user);
        match &actor.credential {
            Some(Credential::Broker(_)) => Ok(Self { is_broker: true, ..Self::none(catalog) }),
            Some(Credential::Certificate(_)) => {
                let unknown = || refusal(format!("the certificate is not one of a user named {}", quote(&actor.user)));
                let certificate = certificate_of(catalog, actor).ok_or_else(unknown)?;
                let what = || format!("the certificate {} of {}", certificate.serial, actor.user);
                check(&what, certificate.revoked_at, catalog.trust.expiry(certificate)).map(|()| rights)
            }
            _ => {
                let token =
                    token_of(catalog, actor).ok_or_else(|| refusal("the token is not one of this cluster".into()))?;
                check(&|| format!("the token {}", token.id), token.revoked_at, token.expires_at)?;
                Ok(Self { scope: Some(&token.scope), ..rights })
            }
        }
    }

    /// One that does not exist has none.
    pub fn of_user(catalog: &'a Catalog, name: &str) -> Self {
        Self { user: catalog.users.get(name).map(|user| &**user), ..Self::none(catalog) }
    }

    pub fn none(catalog: &'a Catalog) -> Self {
        Self { catalog, user: None, scope: None, is_broker: false }
    }

    pub fn check_all(&self, needs: &[Need]) -> Result<()> {
        needs.iter().try_for_each(|need| self.check(need))
    }

    pub fn sees(&self, kind: Kind, name: &str) -> bool {
        self.has(ANY, kind, name)
    }

    pub fn check(&self, need: &Need) -> Result<()> {
        let user = |name: &'_ str| if name.is_empty() { self.name().to_owned() } else { name.to_owned() };
        match need {
            Need::Each(needs) => self.check_all(needs),
            Need::Cluster(right) => self.require(*right, Kind::Cluster, ""),
            Need::User(right, name) => self.require(*right, Kind::User, &user(name)),
            Need::Revoke(name) if self.has(Right::Write, Kind::User, &user(name)) => Ok(()),
            Need::Revoke(name) => self.require(Right::Manage, Kind::User, &user(name)),
            Need::Topic(right, name) => self.require(*right, Kind::Topic, name),
            Need::Schema(right, subject) => match subjects::topic_of(subject) {
                None if *right == ANY => Ok(()),
                topic => self.require(*right, Kind::Topic, topic.unwrap_or(subject)),
            },
            Need::Function(right, name) => self.require(*right, Kind::Function, name),
            Need::Outside(right, name) => self.require(*right, Kind::Group, name),
            Need::Group(right, name) => self.require_of_group(*right, name),
            // One that this broker has not heard of yet has sources too.
            Need::Records(topic) => {
                self.require_records(vec![topic]).and_then(|()| self.catalog.topic(topic).map(drop))
            }
            Need::Sources(name) => self.require_records(sources(self.catalog.group(name)?)),
            // Ids can be guessed, so these two refusals name nothing.
            Need::Worker(id) if self.has(Right::Read, Kind::Group, &self.catalog.outside_group(*id)?.name) => Ok(()),
            Need::Worker(id) => Err(self.refusal(&format!("to read the group with the id {id}"))),
            // The operation refuses it.
            Need::Member(None) => Ok(()),
            Need::Member(Some(Session { group_id: group, topic_id: topic, .. })) => {
                self.check(&Need::Worker(*group))?;
                match self.catalog.topics.get(topic) {
                    Some(topic) if self.require_records(vec![&topic.name]).is_ok() => Ok(()),
                    Some(_) => Err(self.refusal(&format!("to read the topic with the id {topic}"))),
                    None if *topic < self.catalog.cluster.id_next => Ok(()),
                    None => Err(Error::new(Reason::NotFound, "the session's topic does not exist")),
                }
            }
        }
    }

    /// The refusal is the same whether the name is a function's, a group's or nobody's.
    fn require_of_group(&self, right: Right, name: &str) -> Result<()> {
        let found = self.catalog.group(name);
        let kinds: &[Kind] = match found {
            Ok(Group::Function(_)) => &[Kind::Function],
            Ok(Group::Outside(_)) => &[Kind::Group],
            Err(_) => &[Kind::Function, Kind::Group],
        };
        if kinds.iter().any(|&kind| self.has(right, kind, name)) {
            return found.map(drop);
        }
        let [function, group] = [Kind::Function, Kind::Group].map(|kind| wanted(right, kind, name));
        Err(self.refusal(&format!("{function} for a function, or {group} for a group")))
    }

    fn require_records<'t>(&'t self, mut topics: Vec<&'t str>) -> Result<()> {
        let mut followed = BTreeSet::new();
        while let Some(topic) = topics.pop() {
            self.require(Right::Read, Kind::Topic, topic)?;
            if topic.starts_with(OWN_PREFIX) && followed.insert(topic) {
                let owner = self.catalog.topic(topic).ok().and_then(|topic| self.catalog.owner_of(topic.id));
                topics.extend(owner.into_iter().flat_map(sources));
            }
        }
        Ok(())
    }

    fn require(&self, right: Right, kind: Kind, name: &str) -> Result<()> {
        if self.has(right, kind, name) { Ok(()) } else { Err(self.refusal(&wanted(right, kind, name))) }
    }

    fn has(&self, right: Right, kind: Kind, name: &str) -> bool {
        let Some(user) = self.user else { return self.is_broker };
        let allow = |permissions: &[Permission]| {
            permissions.iter().any(|given| (right == ANY || given.right() == right) && given.covers(kind, name))
        };
        let is_own = kind == Kind::User && name == user.name && right != Right::Manage;
        (is_own || allow(&user.permissions)) && self.scope.is_none_or(allow)
    }

    fn name(&self) -> &str {
        self.user.map_or("", |user| &user.name)
    }

    fn refusal(&self, wanted: &str) -> Error {
        let who = match (self.name(), self.scope) {
            ("", _) => "a user that has been deleted".to_owned(),
            (name, Some(_)) => format!("user {name}, or the scope of its token,"),
            (name, None) => format!("user {name}"),
        };
        Error::new(Reason::PermissionDenied, format_args!("{who} lacks the permission {wanted}"))
    }
}

/// Whether the user has this credential, good or not.
pub fn is_listed(catalog: &Catalog, actor: &Actor) -> bool {
    certificate_of(catalog, actor).is_some() || token_of(catalog, actor).is_some()
}

/// Hashes are compared, so the time that it takes says nothing of a secret.
pub fn token_of<'c>(catalog: &'c Catalog, actor: &Actor) -> Option<&'c Token> {
    let Some(Credential::Token(sha256)) = &actor.credential else { return None };
    catalog.users.get(&actor.user)?.tokens.iter().find(|token| token.sha256 == sha256)?.token.as_ref()
}

fn certificate_of<'c>(catalog: &'c Catalog, actor: &Actor) -> Option<&'c CertificateRecord> {
    let Some(Credential::Certificate(der)) = &actor.credential else { return None };
    catalog.users.get(&actor.user)?.certificates.iter().rev().find(|certificate| certificate.der == der)
}

fn sources(group: &Group) -> Vec<&str> {
    match group {
        Group::Function(function) => sources_of(function).collect(),
        Group::Outside(group) => {
            group.inputs.iter().map(|input| &input.name).chain(&group.former_inputs).map(String::as_str).collect()
        }
    }
}

fn sources_of(function: &FunctionRecord) -> impl Iterator<Item = &str> {
    function
        .inputs
        .iter()
        .map(|input| input.name.as_str())
        .chain(function.tables.iter().map(|table| table.name.as_str()))
}

fn wanted(right: Right, kind: Kind, name: &str) -> String {
    let name: String = name.escape_default().take(250).collect();
    Permission::new(if right == ANY { Right::Read } else { right }, kind, name).to_string()
}
