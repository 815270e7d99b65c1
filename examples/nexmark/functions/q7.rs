//! Query 7, first stage: each auction's highest bids in each window. `highest` then finds those of all auctions.

use cauce_guest::prelude::*;
use nexmark_queries::{Best, Bid, WINDOW};

#[derive(Deserialize)]
struct HighestBid;

impl Function for HighestBid {
    type Input = Bid;
    type State = Windows<Best>;
    type Output = Best;

    fn on_record(
        &self,
        Bid { auction, bidder, price }: Bid,
        windows: &mut Self::State,
        cx: &mut Context<Self>,
    ) -> Result<()> {
        let row = vec![auction, price, bidder, cx.now().as_millis() as u64];
        windows
            .tumbling(WINDOW, cx)
            .ok_or(Error::reject("its window has closed"))?
            .add(Best { score: price, rows: vec![row] });
        Ok(())
    }

    fn on_timer(&self, windows: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        windows.close(cx).into_iter().for_each(|(window, best)| cx.send(best.of(window)));
        Ok(())
    }
}
export!(HighestBid);
