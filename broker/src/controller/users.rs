//! Users and their permissions, and the functions that run on those.

use cauce_proto::{
    Error, Reason, Result,
    internal::{CommandResult, FunctionRecord, UserRecord},
    v1::{ChangePermissionsRequest, Permission, ResourceKind, Right},
};
use cauce_record::text::quote;

use super::{Edit, functions};
use crate::{
    catalog::{self, Catalog},
    security::{Need, Rights},
};

const USERS_MAX: usize = 5000;
/// What a certificate's common name can hold.
const NAME_BYTES_MAX: usize = 64;
const PERMISSIONS_MAX: usize = 256;

pub(super) fn create(edit: &mut Edit, name: String) -> Result<CommandResult> {
    if edit.catalog.users.contains_key(&name) {
        return Err(Error::new(Reason::AlreadyExists, format_args!("a user named {name} exists already")));
    }
    let user = found(edit, name)?;
    Ok(store(edit, user))
}

pub(super) fn delete(edit: &mut Edit, name: &str) -> Result<CommandResult> {
    keep_an_administrator(&edit.catalog, edit.catalog.user(name)?, &[])?;
    edit.changes.extend([catalog::delete_user(name)]);
    Ok(CommandResult { functions: pause_unentitled(edit)?, ..CommandResult::default() })
}

pub(super) fn change_permissions(edit: &mut Edit, request: ChangePermissionsRequest) -> Result<CommandResult> {
    let (ChangePermissionsRequest { user, grant, mut withdraw }, catalog) = (request, edit.catalog.clone());
    grant.iter().chain(&withdraw).try_for_each(Permission::validate)?;
    let before = catalog.user(&user)?;
    withdraw.sort();
    let kept = before.permissions.iter().filter(|given| withdraw.binary_search(given).is_err());
    let permissions = normalise("a user", kept.cloned().chain(grant).collect(), PERMISSIONS_MAX)?;
    keep_an_administrator(&catalog, before, &permissions)?;
    let stored = store(edit, UserRecord { permissions, ..UserRecord::clone(before) });
    Ok(CommandResult { functions: pause_unentitled(edit)?, ..stored })
}

/// Not stored yet.
pub(super) fn found(edit: &mut Edit, name: String) -> Result<UserRecord> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    if !is_plain || name.len() > NAME_BYTES_MAX || !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Err(Error::invalid(format_args!(
            "{} cannot name a user: use up to {NAME_BYTES_MAX} ASCII letters, digits, dots, underscores, hyphens \
             and at signs, beginning with a letter or digit",
            quote(&name)
        )));
    } else if edit.catalog.users.len() >= USERS_MAX {
        return Err(Error::invalid(format_args!("a cluster has at most {USERS_MAX} users: delete some")));
    }
    Ok(UserRecord { id: edit.new_id(), name, created_at: edit.now, ..UserRecord::default() })
}

pub(super) fn store(edit: &mut Edit, user: UserRecord) -> CommandResult {
    edit.changes.extend([catalog::put_user(&user)]);
    CommandResult { user: Some(user), ..CommandResult::default() }
}

pub(super) fn normalise(whose: &str, mut permissions: Vec<Permission>, count_max: usize) -> Result<Vec<Permission>> {
    permissions.sort();
    permissions.dedup();
    if permissions.len() > count_max {
        return Err(Error::invalid(format_args!("{whose} has at most {count_max} permissions: use prefixes")));
    }
    Ok(permissions)
}

/// Fails unless the function's owner may use all its topics.
pub(super) fn check_owner(catalog: &Catalog, function: &FunctionRecord) -> Result<()> {
    let rights = Rights::of_user(catalog, &function.owner);
    // A deleted topic pauses it anyway.
    match Need::to_run(function).iter().filter_map(|need| rights.check(need).err()).find(Error::is_refusal) {
        Some(error) => Err(Error::new(
            Reason::PermissionDenied,
            format_args!("it runs as {}, and {error}: grant that, or deploy it as another user", function.owner),
        )),
        None => Ok(()),
    }
}

/// In the same commit as the change that takes their rights away.
pub(super) fn pause_unentitled(edit: &mut Edit) -> Result<Vec<FunctionRecord>> {
    let mut after = Catalog::clone(&edit.catalog);
    after.apply(edit.changes.clone()).map_err(Error::internal)?;
    let running = after.functions.values().filter(|function| function.paused.is_none());
    let unentitled = running.filter_map(|function| Some((function, check_owner(&after, function).err()?)));
    let pause = |(function, why): (&std::sync::Arc<FunctionRecord>, Error)| {
        edit.remark(format_args!(", function {} paused", function.name));
        functions::revise(edit, FunctionRecord { paused: Some(why.to_string()), ..FunctionRecord::clone(function) })
    };
    Ok(unentitled.map(pause).collect())
}

fn keep_an_administrator(catalog: &Catalog, user: &UserRecord, permissions_after: &[Permission]) -> Result<()> {
    let manage = Permission::new(Right::Manage, ResourceKind::Cluster, "");
    let has_other = catalog.users.values().any(|other| other.id != user.id && other.permissions.contains(&manage));
    if has_other || permissions_after.contains(&manage) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("{} is the only user with {manage}: grant that to another first", user.name)))
}
