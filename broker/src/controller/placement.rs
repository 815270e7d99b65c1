//! Spreads replicas and leaders over the brokers.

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

    #[test]
    fn a_dead_brokers_partitions_fall_to_different_heirs() {
        let heirs: Vec<_> =
            spread(6, 3, 3, 0).filter(|replicas| replicas[0] == 0).map(|replicas| replicas[1]).collect();
        assert_eq!(heirs, [1, 2]);
    }
}
