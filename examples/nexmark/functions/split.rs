//! Sorts the one stream of events into topics, each under the key that its queries need.

use cauce_guest::prelude::*;
use nexmark_queries::{Auction, Bid, Person};

#[derive(Deserialize)]
enum Event {
    Person(Person),
    Auction(Auction),
    Bid(Bid),
}

#[derive(Deserialize)]
struct Split;

impl Function for Split {
    /// A record without a value only moves time on.
    type Input = Option<Event>;
    type State = ();
    type Output = ();

    const OUTPUTS: &[&str] = &["persons", "auctions", "bids", "bids-by-bidder"];

    fn on_record(&self, event: Option<Event>, _: &mut (), cx: &mut Context<Self>) -> Result<()> {
        match event {
            Some(Event::Person(person)) => cx.send_to("persons", Message::new(&person).with_key(person.id.to_string())),
            Some(Event::Auction(auction)) => {
                cx.send_to("auctions", Message::new(&auction).with_key(auction.seller.to_string()))
            }
            Some(Event::Bid(bid)) => {
                cx.send_to("bids", Message::new(bid).with_key(bid.auction.to_string()));
                cx.send_to("bids-by-bidder", Message::new(bid).with_key(bid.bidder.to_string()));
            }
            None => {}
        }
        Ok(())
    }
}
export!(Split);
