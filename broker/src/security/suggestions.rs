//! What the caller may have meant by a name that nothing has.

use cauce_proto::Error;

use super::{ANY, Need, Rights};
use crate::catalog::{Catalog, Group};

const TYPOS_MAX: usize = 2;
/// Comparing two names takes the product of their lengths.
const NAME_BYTES_MAX: usize = 64;

/// Only what the caller may see is suggested.
pub fn with_suggestion(error: Error, catalog: &Catalog, rights: &Rights, needs: &[Need]) -> Error {
    let closest = |given: &str, names: &mut dyn Iterator<Item = &str>, need: fn(_, String) -> Need| {
        let given = Some(given.to_lowercase()).filter(|given| (1..=NAME_BYTES_MAX).contains(&given.len()))?;
        let alike = names.filter(|name| name.len().abs_diff(given.len()) <= TYPOS_MAX);
        let mut alike = Vec::from_iter(alike.map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name)));
        alike.retain(|&(typos, name)| {
            typos <= TYPOS_MAX.min(given.len() / 3) && rights.check(&need(ANY, name.into())).is_ok()
        });
        alike.into_iter().min().map(|(_, name)| name.to_owned())
    };
    let meant = needs.iter().find_map(|need| match need {
        Need::Topic(_, name) | Need::Records(name) if catalog.topic(name).is_err() => {
            closest(name, &mut catalog.topics.values().map(|topic| &*topic.name), Need::Topic)
        }
        Need::Function(_, name) | Need::Group(_, name) if catalog.group(name).is_err() => {
            closest(name, &mut catalog.all_groups().map(Group::name), Need::Group)
        }
        Need::User(_, name) if catalog.user(name).is_err() => {
            closest(name, &mut catalog.users.keys().map(String::as_str), Need::User)
        }
        _ => None,
    });
    meant.map_or(error.clone(), |name| error.and(format_args!(". Did you mean {name}?")))
}
