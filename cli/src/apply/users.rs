//! `[users.NAME]`

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cauce_client::v1::{Permission, ResourceKind, Right, User};

use super::{
    Planner,
    manifest::{Entry, at},
    step::{Action, Changes, Step, now_paused},
};

impl Planner<'_> {
    pub(super) async fn plan_users(&mut self, entries: Vec<Entry>) -> Result<()> {
        let (client, mut others) = (self.client, self.client.list_users().await?);
        let caller = client.describe_user("").await?.name;
        for mut entry in entries {
            let mut wanted = BTreeSet::new();
            if let Some(key) = entry.take("permissions") {
                for text in &key.values {
                    wanted.extend(Permission::parse_many(text).with_context(at(key.line))?);
                }
            }
            entry.expect_no_more("permissions")?;
            let present = others.extract_if(.., |user| user.name == entry.name).next();
            let held = BTreeSet::from_iter(present.iter().flat_map(|user| user.permissions.clone()));
            let (missing, excess) = (Vec::from_iter(&wanted - &held), Vec::from_iter(&held - &wanted));

            let (what, is_new) = (("user", &*entry.name), present.is_none());
            if is_new || !missing.is_empty() {
                let (name, mut changes) = (entry.name.clone(), Changes::default());
                missing.iter().for_each(|permission| changes.add("permission", permission));
                let action = if is_new { Action::Create } else { Action::Change };
                self.steps.push(Step::new(action, what, Some(entry.line), changes, async move {
                    if is_new {
                        client.create_user(&name).await?;
                    }
                    if !missing.is_empty() {
                        client.change_permissions(&name, missing, Vec::new()).await?;
                    }
                    Ok(Vec::new())
                }));
            }
            // The caller would lose what it needs to go on.
            if !excess.is_empty() && entry.name != caller {
                let (name, mut changes) = (entry.name.clone(), Changes::default());
                excess.iter().for_each(|permission| changes.remove("permission", permission));
                let lost = Vec::from_iter(excess.iter().map(Permission::to_string));
                let withdraw = async move {
                    Ok(now_paused(client.change_permissions(&name, Vec::new(), excess).await?.paused_functions))
                };
                self.prunings.push(Step::new(Action::Change, what, None, changes, withdraw).deleting(lost));
            }
        }
        let administer = Permission::new(Right::Manage, ResourceKind::Cluster, "");
        // An administrator is never deleted for being absent from a file, since it may be the way back in.
        for User { name, .. } in
            others.into_iter().filter(|user| user.name != caller && !user.permissions.contains(&administer))
        {
            let user = name.clone();
            self.prunings.push(Step::deletion(("user", &name), async move {
                Ok(now_paused(client.delete_user(&user).await?.paused_functions))
            }));
        }
        Ok(())
    }
}
