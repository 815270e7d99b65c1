//! Query 3: who is selling in category 10, in Oregon, Idaho or California? Either side of the join may come first.

use cauce_guest::prelude::*;
use nexmark_queries::{OfPerson, Person};

/// The auctions whose seller has not been seen.
const WAITING: Map<u64, ()> = Map::new("waiting");

#[derive(Deserialize)]
struct LocalItems;

impl Function for LocalItems {
    type Input = ByInput<OfPerson>;
    type State = Option<Person>;
    type Output = (String, String, String, u64);

    const INPUTS: &[&str] = &["persons", "auctions"];

    fn on_record(
        &self,
        ByInput(event): Self::Input,
        seller: &mut Option<Person>,
        cx: &mut Context<Self>,
    ) -> Result<()> {
        match event {
            OfPerson::Persons(person) => *seller = Some(person),
            OfPerson::Auctions(auction) if auction.category == 10 => WAITING.insert(cx, &auction.id, &())?,
            OfPerson::Auctions(_) => {}
        }
        let Some(Person { name, city, state, .. }) = seller else { return Ok(()) };
        for waiting in WAITING.range(cx, ..) {
            let (auction, ()) = waiting?;
            WAITING.remove(cx, &auction);
            if ["or", "id", "ca"].contains(&state.as_str()) {
                cx.emit((name.clone(), city.clone(), state.clone(), auction));
            }
        }
        Ok(())
    }
}
export!(LocalItems);
