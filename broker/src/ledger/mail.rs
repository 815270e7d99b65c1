//! How an order reaches the writer of a ledger.

use std::collections::BTreeMap;

use cauce_proto::{
    Error, Reason, Result,
    internal::{Order, Receipt},
};
use parking_lot::Mutex;
use tokio::sync::{
    mpsc::{self, error::TrySendError},
    oneshot,
};

/// For each ledger, so that one group's callers cannot crowd out another's.
const ORDERS_MAX: usize = 4096;

pub type Reply = oneshot::Sender<Result<Receipt>>;

/// Of the ledgers that are being written on this broker.
#[derive(Default)]
pub struct Mailboxes(Mutex<BTreeMap<u64, mpsc::Sender<(Order, Reply)>>>);

impl Mailboxes {
    pub(super) fn open(&self, ledger: u64) -> mpsc::Receiver<(Order, Reply)> {
        let ((sender, orders), mut mailboxes) = (mpsc::channel(ORDERS_MAX), self.0.lock());
        mailboxes.retain(|_, mailbox| !mailbox.is_closed());
        mailboxes.insert(ledger, sender);
        orders
    }

    pub async fn deliver(&self, order: Order) -> Result<Receipt> {
        let (mailbox, (reply, receipt)) = (self.0.lock().get(&order.ledger).cloned(), oneshot::channel());
        mailbox.ok_or(Error::not_leader(None))?.try_send((order, reply)).map_err(|error| match error {
            TrySendError::Full(_) => Error::unavailable("the group has too many calls under way: slow down"),
            TrySendError::Closed(_) => Error::not_leader(None),
        })?;
        receipt.await.unwrap_or_else(|_| Err(Error::new(Reason::OutcomeUnknown, "the group moved to another broker")))
    }
}
