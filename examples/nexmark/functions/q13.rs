//! Query 13: joins each bid with a side input, on its auction modulo 10,000.

use cauce_guest::prelude::*;
use nexmark_queries::Bid;

#[derive(Deserialize)]
struct SideInput;

impl Function for SideInput {
    type Input = Bid;
    type State = ();
    type Output = (u64, u64, u64, Timestamp, String);

    const TABLES: &[&str] = &["side"];

    fn on_record(&self, bid: Bid, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        if let Some(value) = cx.look_up("side", (bid.auction % 10_000).to_string())? {
            cx.emit((bid.auction, bid.bidder, bid.price, cx.now(), value));
        }
        Ok(())
    }
}
export!(SideInput);
