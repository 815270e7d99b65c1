//! Expiring a key's state.

use cauce_guest::prelude::*;

/// Counts records. One that is `true` keeps the count for good.
#[derive(Deserialize)]
struct Count {}

impl Function for Count {
    type Input = bool;
    type State = u64;
    type Output = u64;

    fn on_record(&self, keep: bool, count: &mut u64, cx: &mut Context<Self>) -> Result<()> {
        *count += 1;
        if keep {
            cx.cancel_expiry()
        } else {
            cx.expire_at(cx.now() + Duration::from_secs(1))
        }
        Ok(())
    }
}

#[test]
fn an_expiry_can_be_cancelled() -> Result<()> {
    let mut counts = Harness::new(Count {});
    for (key, keep) in [("gone", false), ("kept", false), ("kept", true)] {
        counts.send(key, keep)?;
    }
    counts.advance(Duration::from_secs(1))?;
    assert_eq!((counts.state("gone"), counts.state("kept")), (None, Some(2)));
    Ok(())
}
