//! The one way from a listener to an operation: who is calling, whether they may, and the record of it.

pub mod details;
pub mod limits;
mod operations;
mod refusals;
mod rights;
mod suggestions;
pub mod tokens;

use std::{sync::Arc, time::Duration};

use cauce_proto::{
    Error, Reason, Result,
    internal::{Actor, Deed, actor::Credential},
    v1::{AuditEntry, Right},
};
use tokio::time::{Instant, sleep};

use limits::Limiter;
pub use operations::Operation;
pub use refusals::{Refusals, record_refusals};
pub use rights::{ANY, Need, Rights, token_of};

use crate::{broker::Broker, catalog::Catalog, pki::Facts};

pub const REASON_BYTES_MAX: usize = 2000;
const CHANGES_BURST: u32 = 1000;
const DETAIL_BYTES_MAX: usize = 8192;
/// How often an open connection's certificate is looked at again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The rates of users' changes.
pub struct Pacing {
    administrators: Limiter<String>,
    others: Limiter<String>,
}

impl Default for Pacing {
    fn default() -> Self {
        let every = |milliseconds| Limiter::new(Duration::from_millis(milliseconds), CHANGES_BURST);
        Self { administrators: every(20), others: every(1000) }
    }
}

impl Broker {
    /// Checks an operation, carries it out, and leaves out of its answer what the caller may not see.
    pub async fn perform<O: Operation>(&self, actor: &Actor, reason: &str, operation: O) -> Result<O::Answer> {
        let (began, needs) = (Instant::now(), operation.needs());
        let answer = self.carry_out(actor, reason, &needs, operation).await;
        self.instruments.count_operation(O::NAME, began.elapsed(), answer.as_ref().err());
        answer.map_err(|error| {
            let catalog = self.catalog();
            match Rights::of(&catalog, actor, self.platform.clock.now()) {
                Ok(rights) if error.reason() == Reason::NotFound => {
                    suggestions::with_suggestion(error, &catalog, &rights, &needs)
                }
                _ => error,
            }
        })
    }

    async fn carry_out<O: Operation>(
        &self,
        actor: &Actor,
        reason: &str,
        needs: &[Need],
        operation: O,
    ) -> Result<O::Answer> {
        if reason.len() > REASON_BYTES_MAX {
            return Err(Error::invalid(format_args!("a reason has at most {REASON_BYTES_MAX} bytes: shorten it")));
        }
        let before = self.catalog();
        let noted = |error: &Error| self.note_refusal(actor, O::NAME, reason, error);
        self.check(actor, needs).await.inspect_err(noted)?;
        if O::IS_CHANGE {
            self.pace(actor)?;
            // A broker that is behind must not let a change through on a right that has been withdrawn.
            self.check_in(&*self.catalog_confirmed().await?, actor, needs).inspect_err(noted)?;
        }
        let mut answer = operation.run(self, actor, reason).await.inspect_err(noted)?;
        let after = self.catalog();
        if O::WAITS_FOR_RECORDS
            && !Arc::ptr_eq(&before, &after)
            && let Err(error) = self.check(actor, needs).await.inspect_err(noted)
        {
            O::retract(answer, self).await;
            return Err(again_if_lapsed(error));
        }
        O::screen(&mut answer, || Rights::of(&after, actor, self.platform.clock.now()).unwrap_or(Rights::none(&after)));
        Ok(answer)
    }

    /// The check alone, for a message of a stream.
    pub async fn permit<O: Operation>(&self, actor: &Actor, operation: &O) -> Result<()> {
        let checked = self.check(actor, &operation.needs()).await;
        checked.inspect_err(|error| self.note_refusal(actor, O::NAME, "", error)).map_err(again_if_lapsed)
    }

    /// Counts a change against its user's rate. The audit trail keeps each for ever, and anyone can ask for its own certificate.
    pub fn pace(&self, actor: &Actor) -> Result<()> {
        let is_administrator =
            Rights::of_user(&self.catalog(), &actor.user).check(&Need::Cluster(Right::Manage)).is_ok();
        let limiter = if is_administrator { &self.pacing.administrators } else { &self.pacing.others };
        limiter
            .admit(&actor.user)
            .map_err(|_| Error::unavailable("this user has made too many changes lately: slow down"))
    }

    /// The credential alone, before a request is read.
    pub async fn authenticate(&self, actor: &Actor, action: impl FnOnce() -> String) -> Result<()> {
        self.check(actor, &[]).await.inspect_err(|error| self.note_refusal(actor, &action(), "", error))
    }

    /// Whether a user has the credential, good or not.
    pub fn knows(&self, actor: &Actor) -> bool {
        rights::is_listed(&self.catalog(), actor)
    }

    /// Whether it has been revoked or has expired, which is for good.
    pub fn has_lapsed(&self, actor: &Actor) -> bool {
        let catalog = self.catalog();
        rights::is_listed(&catalog, actor) && self.check_in(&catalog, actor, &[]).is_err()
    }

    /// Returns once the credential is no longer good.
    pub async fn await_lapse(&self, actor: &Actor) {
        loop {
            sleep(RECHECK_INTERVAL).await;
            if self.check(actor, &[]).await.is_err_and(|error| error.is_refusal()) {
                return;
            }
        }
    }

    /// For what the cluster does by itself.
    pub fn own_deed(&self, action: &str, detail: String) -> Deed {
        deed(&Actor { credential: Some(Credential::Broker(self.id)), ..Actor::default() }, action, detail, "")
    }

    /// What is allowed costs no round trip. A refusal does, since the credential or the right may be new.
    async fn check(&self, actor: &Actor, needs: &[Need]) -> Result<()> {
        match self.check_in(&self.catalog(), actor, needs) {
            Err(error) if self.has_lapsed(actor) => Err(error),
            Err(_) => self.check_in(&*self.catalog_confirmed().await?, actor, needs),
            allowed => allowed,
        }
    }

    fn check_in(&self, catalog: &Catalog, actor: &Actor, needs: &[Need]) -> Result<()> {
        Rights::of(catalog, actor, self.platform.clock.now())?.check_all(needs)
    }

    fn note_refusal(&self, actor: &Actor, action: &str, reason: &str, error: &Error) {
        if !error.is_refusal() {
            return;
        }
        let catalog = self.catalog();
        // Anyone can make up a token with a user's name in it.
        if !matches!(actor.credential, Some(Credential::Certificate(_))) && !rights::is_listed(&catalog, actor) {
            return self.refusals.count_anonymous();
        }
        let entry = audit_entry(&catalog, deed(actor, action, error.to_string(), reason), self.platform.clock.now());
        self.refusals.push(AuditEntry { refusals: 1, ..entry });
    }
}

/// A call that began on a good credential is for its client to make again, with the renewal that it may have by now.
fn again_if_lapsed(error: Error) -> Error {
    if error.reason() == Reason::Unauthenticated { Error::unavailable(error) } else { error }
}

pub fn deed(actor: &Actor, action: &str, detail: String, reason: &str) -> Deed {
    Deed { actor: Some(actor.clone()), action: action.to_owned(), detail, reason: reason.to_owned() }
}

/// Without its place in the chain.
pub fn audit_entry(catalog: &Catalog, Deed { actor, action, mut detail, reason }: Deed, time: i64) -> AuditEntry {
    let actor = actor.unwrap_or_default();
    let credential = match &actor.credential {
        Some(Credential::Certificate(der)) => Facts::of(der).ok().map(|facts| format!("certificate {}", facts.serial)),
        Some(Credential::Token(_)) => rights::token_of(catalog, &actor).map(|token| format!("token {}", token.id)),
        Some(Credential::Broker(id)) => Some(format!("broker {id}")),
        None => None,
    };
    detail.truncate(detail.floor_char_boundary(DETAIL_BYTES_MAX));
    let (Actor { user, address, .. }, credential) = (actor, credential.unwrap_or_default());
    AuditEntry { time, user, credential, address, action, detail, reason, ..AuditEntry::default() }
}
