//! `cauce cert`

use std::time::Duration;

use anyhow::{Context, Result};
use cauce_broker::Application;
use cauce_client::v1::{AuthorityKind, Certificate, CertificatePolicy, revoke_credentials_request::Which};
use humantime::parse_duration;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    contexts::Target,
    credentials,
    output::{Output, confirm_on_terminal, note, span, table, time, word},
};

pub const TITLES: [&str; 6] = ["SERIAL", "KIND", "HOLDER", "EXPIRES", "RENEWAL FROM", "STATE"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the certificates of authorities, brokers and users, the soonest to expire first
    List {
        /// Only those that expire within this time, such as 30d, and have no successor
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        expiring: Option<Duration>,
    },
    /// Bring your context's files up to date, renewing its certificate if that is due. Run it daily
    Renew {
        /// Make a new key here and have it signed, whether or not a renewal is due
        #[arg(long)]
        new_key: bool,
    },
    /// Revoke a user's certificate with any that have the same key, and close their connections
    Revoke {
        serial: String,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
    /// Have a new authority sign from now on. During a rotation, set how much longer its overlap lasts
    Rotate {
        authority: Authority,
        /// How long clients may go on with the old one [default: 30d]
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        overlap: Option<Duration>,
    },
    /// Show or change how long new certificates last
    Policy {
        /// At first 365d
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        lifetime: Option<Duration>,
        /// How long before its expiry a certificate's renewal is ready. At first 30d
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        renew_before: Option<Duration>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Authority {
    /// It signs brokers' certificates
    Server,
    /// It signs users' certificates
    Client,
}

pub async fn run(command: Command, target: &Target, out: Output) -> Result<()> {
    let client = target.connect().await?;
    match command {
        Command::List { expiring } => {
            let listed = client.list_certificates(expiring).await?;
            listed.silent_brokers.iter().for_each(|id| {
                note(format_args!("warning: broker {id} does not answer, so its certificate is not listed"))
            });
            match out.json {
                true => listed.certificates.iter().try_for_each(|certificate| out.show(&to_json(certificate), "")),
                false => out.show(&(), table(TITLES, listed.certificates.iter().map(row))),
            }
        }
        Command::Renew { new_key } => {
            let own = new_key.then(Application::generate).transpose()?;
            let mut access = client.get_access("", own.as_ref().map(|own| &*own.request)).await?;
            access.private_key = own.map(|own| own.key).or(access.private_key);
            let (changed, details) =
                (credentials::update(&target.load()?, &access)?, access.details.unwrap_or_default());
            let outcome = if changed { "Updated the context's files" } else { "Nothing to renew" };
            out.show(
                &json!({"changed": changed, "certificate": to_json(&details)}),
                format_args!("{outcome}. The certificate is valid until {}.", time(details.expires_at)),
            )
        }
        Command::Revoke { serial, force } => {
            let serial = serial.to_lowercase().replace(':', "");
            let holder = client
                .list_users()
                .await?
                .into_iter()
                .find(|user| user.certificates.iter().any(|it| it.serial == serial));
            let user = holder
                .with_context(|| {
                    format!("no user that you may see has a certificate {serial:?}: see `cauce cert list`")
                })?
                .name;
            confirm_on_terminal(force, format_args!("certificate {serial} of {user}"))?;
            client.revoke_credentials(&user, Which::Certificate(serial.clone())).await?;
            out.show(&json!({"serial": serial, "user": user}), format_args!("Revoked certificate {serial} of {user}."))
        }
        Command::Rotate { authority, overlap } => {
            let kind =
                if matches!(authority, Authority::Server) { AuthorityKind::Server } else { AuthorityKind::Client };
            let rotation = client.rotate_authority(kind, overlap).await?;
            let (new, ends_at) = (rotation.authority.unwrap_or_default(), rotation.overlap_ends_at);
            out.show(
                &json!({"authority": to_json(&new), "overlap_ends_at": ends_at}),
                format_args!("The {} authority is {}. Every client must run `cauce cert renew`, or fetch its access again, before {}.", new.holder, new.serial, time(ends_at)),
            )
        }
        Command::Policy { lifetime, renew_before } => {
            let CertificatePolicy { lifetime_ms, renew_before_ms } = match lifetime.or(renew_before) {
                Some(_) => client.set_certificate_policy(lifetime, renew_before).await?,
                None => client.list_certificates(Some(Duration::ZERO)).await?.policy.unwrap_or_default(),
            };
            let [lifetime, renewal] = [lifetime_ms, renew_before_ms].map(span);
            out.show(
                &json!({"lifetime_ms": lifetime_ms, "renew_before_ms": renew_before_ms}),
                format_args!("New certificates last {lifetime}, and a renewal is ready {renewal} before one expires."),
            )
        }
    }
}

pub fn state(revoked_at: Option<i64>, expires_at: i64) -> &'static str {
    match revoked_at {
        Some(_) => "revoked",
        None if expires_at <= Timestamp::now().as_millisecond() => "expired",
        None => "valid",
    }
}

pub fn row(it: &Certificate) -> [String; 6] {
    let state = state(it.revoked_at, it.expires_at).to_owned() + if it.superseded { ", superseded" } else { "" };
    let renewal = it.renews_at.filter(|_| !it.superseded).map(time).unwrap_or_default();
    [it.serial.clone(), word(it.kind().as_str_name()), it.holder.clone(), time(it.expires_at), renewal, state]
}

pub fn to_json(certificate: &Certificate) -> Value {
    json!({
        "serial": certificate.serial,
        "kind": word(certificate.kind().as_str_name()),
        "holder": certificate.holder,
        "issuer": certificate.issuer,
        "state": state(certificate.revoked_at, certificate.expires_at),
        "superseded": certificate.superseded,
        "expires_at": certificate.expires_at,
        "renews_at": certificate.renews_at,
        "revoked_at": certificate.revoked_at,
    })
}
