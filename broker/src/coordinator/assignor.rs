//! Shares a topic's partitions among members evenly, and moves as few as that allows.

use std::{cmp::Reverse, collections::BTreeMap, iter};

/// Who should have each partition, given who has it now. An owner that is not among `members` counts as none.
pub fn assign(owners: &[Option<u64>], members: &[u64]) -> Vec<Option<u64>> {
    let mut counts = BTreeMap::from_iter(members.iter().map(|&member| (member, 0)));
    owners.iter().flatten().for_each(|owner| counts.get_mut(owner).into_iter().for_each(|count| *count += 1));
    // Where the partitions do not go round evenly, those who have the most keep the odd ones.
    let mut ranked = members.to_vec();
    ranked.sort_by_key(|member| (Reverse(counts[member]), *member));
    let share = |rank| owners.len() / members.len() + usize::from(rank < owners.len() % members.len());
    let mut room: BTreeMap<_, _> = ranked.into_iter().enumerate().map(|(rank, member)| (member, share(rank))).collect();

    let mut keeps = |owner: &u64| room.get_mut(owner).filter(|room| **room > 0).map(|room| *room -= 1).is_some();
    let mut targets: Vec<_> = owners.iter().map(|owner| owner.filter(&mut keeps)).collect();
    let takers = room.into_iter().flat_map(|(member, room)| iter::repeat_n(member, room));
    targets.iter_mut().filter(|target| target.is_none()).zip(takers).for_each(|(target, taker)| *target = Some(taker));
    targets
}

#[cfg(test)]
mod tests {
    use super::assign;

    #[test]
    fn members_come_and_go_and_only_the_partitions_that_must_move_do() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut owners, mut members) = (vec![None; rng.usize(1..30)], Vec::new());
            for newcomer in 1..40 {
                let leaver =
                    (!members.is_empty() && rng.u8(..3) == 0).then(|| members.remove(rng.usize(..members.len())));
                members.extend(leaver.is_none().then_some(newcomer));
                let targets = assign(&owners, &members);

                let counts =
                    || members.iter().map(|&member| targets.iter().filter(|&&target| target == Some(member)).count());
                assert_eq!(counts().sum::<usize>(), if members.is_empty() { 0 } else { owners.len() });
                assert!(counts().max() <= counts().min().map(|least| least + 1), "seed {seed}: {targets:?}");
                for (before, after) in owners.iter().zip(&targets).filter(|(before, after)| before != after) {
                    assert!(leaver.map_or(*after == Some(newcomer), |_| *before == leaver), "seed {seed}");
                }
                assert_eq!(assign(&targets, &members), targets);
                owners = targets;
            }
        }
    }
}
