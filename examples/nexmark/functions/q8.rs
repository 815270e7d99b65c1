//! Query 8: who joined and opened an auction in the same window?

use cauce_guest::prelude::*;
use nexmark_queries::{OfPerson, Person, WINDOW};

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    person: Option<Person>,
    has_auction: bool,
}

#[derive(Deserialize)]
struct NewSellers;

impl Function for NewSellers {
    type Input = ByInput<OfPerson>;
    type State = Windows<Seen>;
    type Output = (u64, String, Timestamp);

    const INPUTS: &[&str] = &["persons", "auctions"];

    fn on_record(&self, ByInput(event): Self::Input, windows: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        let seen = windows.tumbling(WINDOW, cx).ok_or(Error::reject("its window has closed"))?;
        match event {
            OfPerson::Persons(person) => seen.person = Some(person),
            OfPerson::Auctions(_) => seen.has_auction = true,
        }
        Ok(())
    }

    fn on_timer(&self, windows: &mut Self::State, cx: &mut Context<Self>) -> Result<()> {
        for (window, seen) in windows.close(cx) {
            if let Seen { person: Some(person), has_auction: true } = seen {
                cx.emit_at(window.last(), (person.id, person.name, window.start));
            }
        }
        Ok(())
    }
}
export!(NewSellers);
