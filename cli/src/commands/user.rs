//! `cauce user`

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use cauce_broker::Application;
use cauce_client::{
    Client,
    v1::{Permission, User, revoke_credentials_request::Which},
};
use serde_json::{Value, json};

use super::{cert, token};
use crate::{
    args::{Permissions, flatten},
    credentials,
    output::{Output, confirm, note, table, time},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a user, who may do nothing until it is granted something
    Create { name: String },
    /// List the users on which you have any right
    List,
    /// Show a user's permissions, certificates and tokens
    Describe {
        /// [default: you]
        name: Option<String>,
    },
    /// Give a user permissions
    Grant(Change),
    /// Take permissions away, as they were granted, and pause the user's functions that need them
    Withdraw(Change),
    /// Write a user's certificate and a context into a folder. One is issued if there is none, or its renewal is due
    Access {
        name: String,
        /// It gets context.toml, ca.pem, cert.pem and, unless the user has its own key, key.pem
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Sign this request (PEM), so that the key stays with its owner
        #[arg(long, value_name = "FILE")]
        csr: Option<PathBuf>,
        /// Make a new key here, which the cluster never sees
        #[arg(long, conflicts_with = "csr")]
        new_key: bool,
    },
    /// Revoke all a user's certificates and tokens, and close its connections
    Revoke {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
    /// Delete a user with its credentials, and pause its functions
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Change {
    name: String,
    /// Such as read:topic:payments, read,write:topic:alerts.*, manage:function:fraud-*, read:cluster, or all
    #[arg(required = true, value_name = "PERMISSION")]
    permissions: Vec<Permissions>,
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Create { name } => out.show(
            &to_json(&client.create_user(&name).await?),
            format_args!("Created user {name}. Give it rights with `cauce user grant`, and a certificate with `cauce user access`."),
        ),
        Command::List => {
            let users = Vec::from_iter(client.list_users().await?.iter().map(|user| (to_json(user), row(user))));
            match out.json {
                true => users.iter().try_for_each(|(json, _)| out.show(json, "")),
                false => out.show(&(), table(["NAME", "CERTIFICATE EXPIRES", "PERMISSIONS"], users.into_iter().map(|(_, row)| row))),
            }
        }
        Command::Describe { name } => {
            let user = client.describe_user(&name.unwrap_or_default()).await?;
            let tokens = table(token::TITLES, user.tokens.iter().map(|it| token::row(&user.name, it)));
            let certificates = table(cert::TITLES, user.certificates.iter().map(cert::row));
            out.show(&to_json(&user), format_args!("User {}: {}\n\n{certificates}\n{tokens}", user.name, listed(&user.permissions)))
        }
        Command::Grant(Change { name, permissions }) => change(client, &name, flatten(permissions), Vec::new(), out).await,
        Command::Withdraw(Change { name, permissions }) => change(client, &name, Vec::new(), flatten(permissions), out).await,
        Command::Access { name, out: dir, csr, new_key } => {
            let own = new_key.then(Application::generate).transpose()?;
            let given = csr.map(|path| fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display())));
            let request = given.transpose()?.or(own.as_ref().map(|own| own.request.clone()));
            let brokers = client.describe_cluster().await?.brokers.into_iter().map(|broker| broker.address).collect();
            let mut access = client.get_access(&name, request.as_deref()).await?;
            access.private_key = own.map(|own| own.key).or(access.private_key);
            let context = credentials::write_folder(&dir, brokers, &access)?;
            if access.private_key.is_none() {
                note(format_args!("{name} has a key of its own, which belongs in {}.", dir.join("key.pem").display()));
            }
            let details = access.details.unwrap_or_default();
            out.show(
                &json!({"context": context, "certificate": cert::to_json(&details)}),
                format_args!("Wrote {}. Its certificate is valid until {}.", context.display(), time(details.expires_at)),
            )
        }
        Command::Revoke { name, force } => {
            confirm(force, format_args!("every certificate and token of {name}"))?;
            let user = client.revoke_credentials(&name, Which::All(true)).await?;
            out.show(&to_json(&user), format_args!("Revoked every certificate and token of {name}."))
        }
        Command::Delete { name, force } => {
            confirm(force, format_args!("the user {name}"))?;
            let paused = tell_of(client.delete_user(&name).await?.paused_functions);
            out.show(&json!({"name": name, "paused_functions": paused}), format_args!("Deleted user {name}."))
        }
    }
}

async fn change(
    client: &Client,
    name: &str,
    grant: Vec<Permission>,
    withdraw: Vec<Permission>,
    out: Output,
) -> Result<()> {
    let changed = client.change_permissions(name, grant, withdraw.clone()).await?;
    let user = changed.user.unwrap_or_default();
    for gone in withdraw {
        let still_allows =
            |kept: &&Permission| kept.right == gone.right && kept.covers(gone.kind(), gone.name.trim_end_matches('*'));
        user.permissions
            .iter()
            .filter(still_allows)
            .for_each(|kept| note(format_args!("warning: {kept} still allows {gone}")));
    }
    let mut json = to_json(&user);
    json["paused_functions"] = tell_of(changed.paused_functions).into();
    out.show(&json, format_args!("User {name} now has: {}", listed(&user.permissions)))
}

fn tell_of(paused: Vec<String>) -> Vec<String> {
    paused.iter().for_each(|function| {
        note(format_args!("warning: function {function} ran on those rights, and has been paused"))
    });
    paused
}

pub fn listed(permissions: &[Permission]) -> String {
    match permissions {
        [] => "no permission".to_owned(),
        _ if permissions == Permission::all() => "all".to_owned(),
        _ => texts(permissions).join(" "),
    }
}

pub fn texts(permissions: &[Permission]) -> Vec<String> {
    permissions.iter().map(ToString::to_string).collect()
}

fn row(user: &User) -> [String; 3] {
    let current = user.certificates.last().filter(|certificate| certificate.revoked_at.is_none());
    [
        user.name.clone(),
        current.map(|certificate| time(certificate.expires_at)).unwrap_or_default(),
        listed(&user.permissions),
    ]
}

fn to_json(user: &User) -> Value {
    json!({
        "id": user.id,
        "name": user.name,
        "created_at": user.created_at,
        "permissions": texts(&user.permissions),
        "certificates": Value::from_iter(user.certificates.iter().map(cert::to_json)),
        "tokens": Value::from_iter(user.tokens.iter().map(|it| token::to_json(&user.name, it))),
    })
}
