//! Query 11: how many bids did each bidder make in each session?

use cauce_guest::prelude::*;
use nexmark_queries::{Bid, WINDOW};

#[derive(Deserialize)]
struct Sessions;

impl Function for Sessions {
    type Input = Bid;
    /// The bidder, and their bids.
    type State = Windows<(u64, u64)>;
    type Output = (u64, u64, Timestamp, Timestamp);

    fn on_record(&self, bid: Bid, sessions: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        let sum =
            sessions.session(WINDOW, cx, |sum, more| sum.1 += more.1).ok_or(Error::reject("its session has closed"))?;
        *sum = (bid.bidder, sum.1 + 1);
        Ok(())
    }

    fn on_timer(&self, sessions: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        for (session, (bidder, bids)) in sessions.close(cx) {
            cx.emit_at(session.last(), (bidder, bids, session.start, session.end));
        }
        Ok(())
    }
}
export!(Sessions);
