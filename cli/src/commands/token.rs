//! `cauce token`

use std::time::Duration;

use anyhow::{Context, Result};
use cauce_client::{
    Client,
    v1::{Token, revoke_credentials_request::Which},
};
use serde_json::{Value, json};

use super::{cert::state, user};
use crate::{
    args::{Permissions, flatten},
    output::{Output, confirm_on_terminal, note, table, time},
};

pub const TITLES: [&str; 6] = ["TOKEN", "USER", "LABEL", "EXPIRES", "STATE", "SCOPE"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a Bearer token for the management API, and print it this once
    Create {
        /// What it may use of its user's permissions, such as manage:topic:team-*, or all. Repeat it for more
        #[arg(long, required = true, value_name = "PERMISSION")]
        scope: Vec<Permissions>,
        /// Whom it acts as [default: you]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
        /// How long it works, up to 366d [default: 30d]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        lifetime: Option<Duration>,
    },
    /// List the tokens of the users that you may see
    List,
    /// Revoke a token
    Revoke {
        id: u64,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: Command, client: &Client, out: Output) -> Result<()> {
    match command {
        Command::Create { scope, user, label, lifetime } => {
            let user = client.describe_user(&user.unwrap_or_default()).await?.name;
            let made = client.create_token(&user, &label.unwrap_or_default(), flatten(scope), lifetime).await?;
            let token = made.token.unwrap_or_default();
            note(format_args!("Token {} works until {}. It cannot be shown again.", token.id, time(token.expires_at)));
            let mut json = to_json(&user, &token);
            json["secret"] = made.secret.clone().into();
            out.show(&json, made.secret)
        }
        Command::List => {
            let users = client.list_users().await?;
            let mut tokens = users.iter().flat_map(|user| user.tokens.iter().map(move |token| (&user.name, token)));
            match out.json {
                true => tokens.try_for_each(|(user, token)| out.show(&to_json(user, token), "")),
                false => out.show(&(), table(TITLES, tokens.map(|(user, token)| row(user, token)))),
            }
        }
        Command::Revoke { id, force } => {
            let user =
                client.list_users().await?.into_iter().find(|user| user.tokens.iter().any(|token| token.id == id));
            let user = user
                .with_context(|| format!("no user that you may see has a token {id}: see `cauce token list`"))?
                .name;
            confirm_on_terminal(force, format_args!("token {id} of {user}"))?;
            client.revoke_credentials(&user, Which::Token(id)).await?;
            out.show(&json!({"id": id, "user": user}), format_args!("Revoked token {id} of {user}."))
        }
    }
}

pub fn row(user: &str, token: &Token) -> [String; 6] {
    let state = state(token.revoked_at, token.expires_at).to_owned();
    [
        token.id.to_string(),
        user.to_owned(),
        token.label.clone(),
        time(token.expires_at),
        state,
        user::listed(&token.scope),
    ]
}

pub fn to_json(user: &str, token: &Token) -> Value {
    json!({
        "id": token.id,
        "user": user,
        "label": token.label,
        "scope": user::texts(&token.scope),
        "state": state(token.revoked_at, token.expires_at),
        "created_at": token.created_at,
        "expires_at": token.expires_at,
        "revoked_at": token.revoked_at,
    })
}
