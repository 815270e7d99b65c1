//! Spreads replicas and leaders over the brokers.

use std::collections::BTreeMap;

use cauce_replication::BrokerId;

/// The brokers of each of a topic's partitions, the preferred leader first.
pub type Shape = Vec<Vec<BrokerId>>;

/// For each partition, positions in the list of brokers, the preferred leader first.
///
/// Leaders go round from `first`. The second replica varies from lap to lap, so that when a broker dies its partitions
/// fall to all the others rather than to one neighbour.
pub fn spread(partitions: usize, replicas: usize, brokers: usize, first: usize) -> impl Iterator<Item = Vec<usize>> {
    assert!((1..=brokers).contains(&replicas));
    (0..partitions).map(move |partition| {
        let (leader, lap) = ((first + partition) % brokers, partition / brokers);
        let followers = (0..replicas - 1).map(|rank| (leader + 1 + (lap + rank) % (brokers - 1)) % brokers);
        [leader].into_iter().chain(followers).collect()
    })
}

/// Moves replicas and leaders to the `open` brokers, and evens them out: within each topic first, and then over all.
/// A replica stays on another broker only if every open one has its own.
pub fn rebalance(topics: &mut [Shape], open: &[BrokerId]) {
    let all = |partition: &[BrokerId]| partition.to_vec();
    even_out(topics, open, all, |partition, tally| {
        let mut has_moved = false;
        // Followers first, since moving one disturbs no client.
        for slot in (0..partition.len()).rev() {
            if let Some(heir) = tally.shift(partition[slot], open.iter().filter(|open| !partition.contains(open))) {
                (partition[slot], has_moved) = (heir, true);
            }
        }
        has_moved
    });
    topics.iter_mut().flatten().for_each(|partition| partition.sort_by_key(|broker| !open.contains(broker)));
    let leader = |partition: &[BrokerId]| partition[..1].to_vec();
    even_out(topics, open, leader, |partition, tally| {
        let heir = tally.shift(partition[0], partition[1..].iter().filter(|follower| open.contains(follower)));
        let slot = partition.iter().position(|&broker| Some(broker) == heir);
        slot.map(|slot| partition.swap(0, slot)).is_some()
    });
}

/// Repeats `improve` on each topic's partitions until it changes nothing. `counted` says which brokers a partition loads.
fn even_out(
    topics: &mut [Shape],
    open: &[BrokerId],
    counted: impl Fn(&[BrokerId]) -> Vec<BrokerId>,
    improve: impl Fn(&mut Vec<BrokerId>, &mut Tally) -> bool,
) {
    let mut tally = Tally { open, loads: BTreeMap::new() };
    topics.iter().flatten().flat_map(|partition| counted(partition)).for_each(|broker| tally.load(broker).1 += 1);
    for topic in topics {
        tally.loads.values_mut().for_each(|load| load.0 = 0);
        topic.iter().flat_map(|partition| counted(partition)).for_each(|broker| tally.load(broker).0 += 1);
        // Each shift leaves a closed broker or lessens the sum of the loads' squares, so this ends.
        while topic.iter_mut().map(|partition| improve(partition, &mut tally)).filter(|&moved| moved).count() > 0 {}
    }
}

struct Tally<'a> {
    open: &'a [BrokerId],
    /// In one topic, and in all.
    loads: BTreeMap<BrokerId, (usize, usize)>,
}

impl Tally<'_> {
    fn load(&mut self, broker: BrokerId) -> &mut (usize, usize) {
        self.loads.entry(broker).or_default()
    }

    /// Gives one unit to the least loaded of `heirs`, if that is better.
    fn shift<'a>(&mut self, from: BrokerId, heirs: impl Iterator<Item = &'a BrokerId>) -> Option<BrokerId> {
        let ((in_topic, in_all), heir) = heirs.map(|&heir| (*self.load(heir), heir)).min()?;
        let (gained, own) = ((in_topic + 1, in_all + 1), *self.load(from));
        (gained < own || !self.open.contains(&from)).then(|| {
            (*self.load(heir), *self.load(from)) = (gained, (own.0 - 1, own.1 - 1));
            heir
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn whole_laps_load_every_broker_alike_at_every_rank() {
        for (brokers, replicas) in [(1, 1), (3, 1), (3, 3), (5, 3), (9, 3)] {
            let placed: Vec<_> = spread(4 * brokers, replicas, brokers, 2).collect();
            assert!(placed.iter().all(|replicas| BTreeSet::from_iter(replicas).len() == replicas.len()));
            for (rank, broker) in (0..replicas).flat_map(|rank| (0..brokers).map(move |broker| (rank, broker))) {
                assert_eq!(placed.iter().filter(|replicas| replicas[rank] == broker).count(), 4);
            }
        }
    }

    fn shape(partitions: usize, replicas: usize, brokers: usize) -> Shape {
        spread(partitions, replicas, brokers, 0)
            .map(|places| places.iter().map(|&at| at as BrokerId + 1).collect())
            .collect()
    }

    /// How many replicas and leaders each broker has.
    fn loads(topics: &[Shape], brokers: BrokerId) -> (Vec<usize>, Vec<usize>) {
        let count = |ranks| {
            (1..=brokers).map(|id| topics.iter().flatten().filter(|p| p[..ranks].contains(&id)).count()).collect()
        };
        (count(topics[0][0].len()), count(1))
    }

    #[test]
    fn a_new_broker_gets_its_share_and_no_other_replica_moves() {
        let before = shape(12, 3, 3);
        let mut topics = [before.clone()];
        rebalance(&mut topics, &[1, 2, 3, 4]);
        assert_eq!(loads(&topics, 4), (vec![9; 4], vec![3; 4]));
        assert!(before.iter().zip(&topics[0]).all(|(old, new)| new.iter().all(|id| *id == 4 || old.contains(id))));
        let again = topics.clone();
        rebalance(&mut topics, &[1, 2, 3, 4]);
        assert_eq!(topics, again);
    }

    #[test]
    fn topics_of_one_partition_are_evened_out_between_them() {
        let mut topics = vec![shape(1, 1, 1); 6];
        rebalance(&mut topics, &[1, 2, 3]);
        assert_eq!(loads(&topics, 3).0, [2, 2, 2]);
    }

    #[test]
    fn a_closed_broker_keeps_only_what_no_other_can_take_and_leads_nothing() {
        let mut topics = [shape(8, 3, 4)];
        rebalance(&mut topics, &[1, 2, 3]);
        assert_eq!(loads(&topics, 4).0, [8, 8, 8, 0]);
        rebalance(&mut topics, &[1, 2]);
        assert_eq!(loads(&topics, 3), (vec![8, 8, 8], vec![4, 4, 0]));
    }

    #[test]
    fn a_dead_brokers_partitions_fall_to_different_heirs() {
        let heirs: Vec<_> =
            spread(6, 3, 3, 0).filter(|replicas| replicas[0] == 0).map(|replicas| replicas[1]).collect();
        assert_eq!(heirs, [1, 2]);
    }
}
