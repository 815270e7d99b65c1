//! A caller who asks for verdicts, and an operator who shadows and promotes functions. Neither must change what those count or emit.

use std::collections::BTreeSet;

use cauce_proto::{Reason, v1::*};

use super::{
    any,
    clients::{Client, PAYMENTS},
    echo::ECHOES,
    history::Log,
    one_in, pause,
};

/// Asks about each event several times. Returns the outputs that it was told of.
pub async fn decide(client: Client) -> Vec<Record> {
    let (world, mut told) = (&client.world, Vec::new());
    for number in (2_000_000..).take_while(|_| !client.stop.is_cancelled()) {
        let (key, value) = (Some(format!("key-{}", fastrand::u32(..20)).into()), Some(format!("0-{number}").into()));
        let (record, mut verdicts) = (Record { key, id: value.clone(), value, ..Record::default() }, Vec::new());
        for deadline_ms in [any([20, 500]), 2000].map(Some) {
            let (topic, function) = (PAYMENTS.to_owned(), PAYMENTS.to_owned());
            let request = DecideRequest { topic, function, record: Some(record.clone()), deadline_ms };
            match ask!(world, request) {
                Ok(DecideResponse { mut outputs, position: Some(at), .. }) => {
                    client.history.lock().note((PAYMENTS, at.partition), at.offset, &record);
                    verdicts.push(Some(outputs.remove(0).record.filter(|it| it.key == record.value).unwrap()));
                }
                Err(error) if error.reason() == Reason::Rejected => verdicts.push(None),
                other => {
                    assert!(other.is_err_and(|error| error.reason() != Reason::AlreadyExists), "a verdict was lost")
                }
            }
        }
        assert!(verdicts.iter().all(|verdict| *verdict == verdicts[0]), "a retry got another verdict: {verdicts:?}");
        told.extend(verdicts.pop().flatten());
        pause(20..500).await;
    }
    world.count("verdicts", told.len() as u64);
    told
}

pub fn check_verdicts(told: &[Record], counts: &[Log]) {
    let counts = BTreeSet::from_iter(counts.iter().flat_map(Log::values));
    let lost = told.iter().find(|record| !counts.contains(&(record.key.clone(), record.value.clone())));
    assert!(lost.is_none(), "{lost:?} was a verdict, and is not an output");
}

/// Each shadow runs its function's own code, so it must never differ.
pub async fn shadow(client: Client) {
    let world = &client.world;
    let operate = async {
        loop {
            pause(100..1500).await;
            let name = any([PAYMENTS, ECHOES]).to_owned();
            let deployment = Some(DeployFunctionRequest { name: name.clone(), ..Default::default() });
            drop(ask!(world, DeployShadowRequest { deployment }));
            pause(100..2000).await;
            let request = DiffShadowRequest { name: name.clone() };
            if let Ok(Shadow { comparison: Some(comparison), .. }) = ask!(world, request) {
                assert!(comparison.examples.is_empty(), "{name} differs from itself: {comparison:?}");
                world.count("shadowed outputs", comparison.same);
            }
            if one_in(5) {
                drop(ask!(world, DropShadowRequest { name }));
            } else if ask!(world, PromoteShadowRequest { name, force: false }).is_ok() {
                world.count("promotions", 1);
            }
        }
    };
    client.stop.run_until_cancelled(operate).await;
}
