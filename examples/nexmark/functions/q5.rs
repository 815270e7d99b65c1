//! Query 5, first stage: each auction's bids in windows that begin every 2 s. `highest` then finds the hottest auctions.

use cauce_guest::prelude::*;
use nexmark_queries::{Best, Bid, WINDOW};

#[derive(Deserialize)]
struct HotItems;

impl Function for HotItems {
    type Input = Bid;
    /// The auction, and its bids.
    type State = Windows<(u64, u64)>;
    type Output = Best;

    fn on_record(&self, bid: Bid, windows: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        windows.hopping(WINDOW, Duration::from_secs(2), cx).for_each(|sum| *sum = (bid.auction, sum.1 + 1));
        Ok(())
    }

    fn on_timer(&self, windows: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        for (window, (auction, bids)) in windows.close(cx) {
            cx.send(Best { score: bids, rows: vec![vec![window.start.as_millis() as u64, auction, bids]] }.of(window));
        }
        Ok(())
    }
}
export!(HotItems);
