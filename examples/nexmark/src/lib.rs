//! What the queries read of Nexmark's events. A record's timestamp is its event's.

use cauce_guest::prelude::*;

/// The size of every window, and the gap between sessions.
pub const WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    pub id: u64,
    pub name: String,
    pub city: String,
    pub state: String,
}

#[derive(Serialize, Deserialize)]
pub struct Auction {
    pub id: u64,
    pub seller: u64,
    pub category: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bid {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
}

/// The two inputs of a query that is keyed by person.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OfPerson {
    Persons(Person),
    Auctions(Auction),
}

/// The rows with a window's highest score, among those seen so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Best {
    pub score: u64,
    pub rows: Vec<Vec<u64>>,
}

impl Best {
    pub fn add(&mut self, mut other: Self) {
        if other.score > self.score {
            *self = other;
        } else if other.score == self.score {
            self.rows.append(&mut other.rows);
        }
    }

    /// Keyed by its window, so that the best of all keys can be found.
    pub fn of(self, window: Window) -> Message<Self> {
        Message::new(self).with_key(window.start.as_millis().to_string()).with_timestamp(window.last())
    }
}
