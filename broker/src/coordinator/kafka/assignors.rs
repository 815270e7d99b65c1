//! The two ways in which a coordinator shares partitions among Kafka's clients. Each gives every member a sorted list.

use std::collections::BTreeSet;

use cauce_proto::internal::Slot;

/// They come in the order of their topics' ids.
pub struct Demand {
    pub topic: u64,
    pub partitions: u32,
    /// The numbers of the members that want it: some, and sorted.
    pub takers: Vec<u16>,
}

/// Each topic in runs, so that one member has the same partitions of topics that are partitioned alike.
pub fn range(demand: &[Demand], members: usize) -> Vec<Vec<Slot>> {
    let mut shares = vec![Vec::new(); members];
    for Demand { topic, partitions, takers } in demand {
        let (mut slots, count) = ((0..*partitions).map(|partition| Slot { topic: *topic, partition }), takers.len());
        for (rank, &taker) in takers.iter().enumerate() {
            let share = *partitions as usize / count + usize::from(rank < *partitions as usize % count);
            shares[usize::from(taker)].extend(slots.by_ref().take(share));
        }
    }
    shares
}

/// All topics together as evenly as the subscriptions allow, with few moves from the shares `before`.
pub fn uniform(demand: &[Demand], before: &[&[Slot]]) -> Vec<Vec<Slot>> {
    let find = |slot: &Slot| Some(&demand[demand.binary_search_by_key(&slot.topic, |it| it.topic).ok()?]);
    let idlest = |shares: &[Vec<Slot>], wanted: &Demand| {
        wanted
            .takers
            .iter()
            .map(|&taker| usize::from(taker))
            .min_by_key(|&taker| shares[taker].len())
            .expect("it has some")
    };
    let (mut shares, mut kept) = (Vec::<Vec<Slot>>::new(), BTreeSet::new());
    for (member, share) in (0..).zip(before) {
        let is_wanted = |slot: &Slot| {
            find(slot).is_some_and(|it| slot.partition < it.partitions && it.takers.binary_search(&member).is_ok())
        };
        shares.push(share.iter().copied().filter(|slot| is_wanted(slot) && kept.insert(*slot)).collect());
    }
    // Those with the least choice come first.
    let mut by_choice = Vec::from_iter(demand);
    by_choice.sort_by_key(|wanted| wanted.takers.len());
    for wanted in by_choice {
        let slots = (0..wanted.partitions).map(|partition| Slot { topic: wanted.topic, partition });
        for slot in slots.filter(|slot| !kept.contains(slot)) {
            let taker = idlest(&shares, wanted);
            shares[taker].push(slot);
        }
    }

    // The busiest gives one away until it cannot. Each move lowers the sum of the squares, so this ends.
    let mut givers = BTreeSet::from_iter(0..shares.len());
    while let Some(&giver) = givers.iter().max_by_key(|&&giver| shares[giver].len()) {
        let mut tried = BTreeSet::new();
        let mut offers = shares[giver].iter().enumerate().rev().filter(|(_, slot)| tried.insert(slot.topic));
        let gift = offers.find_map(|(at, slot)| {
            let taker = idlest(&shares, find(slot)?);
            (shares[taker].len() + 1 < shares[giver].len()).then_some((at, taker))
        });
        match gift {
            Some((at, taker)) => {
                let slot = shares[giver].remove(at);
                shares[taker].push(slot);
            }
            None => _ = givers.remove(&giver),
        }
    }
    shares.iter_mut().for_each(|share| share.sort_unstable());
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(topics: &[(u32, &[u16])]) -> Vec<Demand> {
        (0..)
            .zip(topics)
            .map(|(topic, &(partitions, takers))| Demand { topic, partitions, takers: takers.into() })
            .collect()
    }

    fn counts(shares: &[Vec<Slot>]) -> Vec<usize> {
        shares.iter().map(Vec::len).collect()
    }

    #[test]
    fn a_newcomer_takes_its_share_and_nothing_else_moves() {
        let mut shares: Vec<Vec<Slot>> = Vec::new();
        for members in 1..30 {
            let all = Vec::from_iter(0..members);
            shares.push(Vec::new());
            let next =
                uniform(&demand(&[(7, &all), (1, &all), (15, &all)]), &Vec::from_iter(shares.iter().map(|it| &it[..])));
            let counts = counts(&next);
            assert_eq!(BTreeSet::from_iter(next.iter().flatten()).len(), 23);
            assert!(
                counts.iter().sum::<usize>() == 23 && counts.iter().all(|count| count.abs_diff(23 / all.len()) <= 1)
            );
            for (before, after) in shares.iter().zip(&next).take(all.len() - 1) {
                assert!(after.iter().all(|slot| before.contains(slot)), "{members} members");
            }
            shares = next;
        }
    }

    #[test]
    fn nobody_gets_what_it_does_not_want() {
        let stale = [Slot { topic: 1, partition: 0 }, Slot { topic: 9, partition: 0 }];
        let shares = uniform(&demand(&[(6, &[0, 1]), (4, &[1])]), &[&stale, &[], &stale]);
        assert_eq!(counts(&shares), [5, 5, 0]);
        assert!(shares[0].iter().all(|slot| slot.topic == 0));
    }

    #[test]
    fn ranges_line_up_across_topics() {
        let shares = range(&demand(&[(5, &[0, 1]), (5, &[0, 1])]), 3);
        let partitions =
            Vec::from_iter(shares.iter().map(|share| Vec::from_iter(share.iter().map(|slot| slot.partition))));
        assert_eq!(partitions, [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4], vec![]]);
    }
}
