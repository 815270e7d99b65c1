mod world;

use world::{BROKERS, World};

#[test]
fn new_groups_elect_their_preferred_leaders_without_a_timeout() {
    let world = World::new(6, 0);
    assert_eq!((0..6).map(|group| world.leader(group).unwrap()).collect::<Vec<_>>(), [1, 2, 3, 1, 2, 3]);
}

#[test]
fn nothing_is_applied_before_a_majority_has_synced() {
    let mut world = World::new(1, 0);
    [2, 3].into_iter().for_each(|id| world.broker(id).disk_stalled = true);
    assert!(world.propose(1, 0, "a"));
    world.tick(10);
    assert!(world.payloads(1, 0).is_empty());
    world.broker(3).disk_stalled = false;
    world.settle();
    assert_eq!(world.payloads(1, 0), ["a"]);
}

#[test]
fn proposals_to_many_groups_share_one_write() {
    let mut world = World::new(30, 0);
    let before = BROKERS.map(|id| world.broker(id).writes + 1);
    for group in (0..30).step_by(3) {
        assert!(world.propose(1, group, "a") && world.propose(1, group, "b"));
    }
    world.settle();
    assert_eq!(BROKERS.map(|id| world.broker(id).writes), before);
    assert_eq!(world.payloads(3, 24), ["a", "b"]);
}

#[test]
fn a_follower_hears_of_a_commit_at_once_or_if_hushed_by_the_next_heartbeat() {
    let (mut world, plain, hushed) = (World::new(4, 0), 0, 3);
    assert!(world.propose(1, plain, "a") && world.propose(1, hushed, "a"));
    world.settle();
    assert_eq!(world.payloads(2, plain), ["a"]);
    assert_eq!(world.payloads(1, hushed), ["a"]);
    assert!(world.payloads(2, hushed).is_empty());
    world.tick(5);
    assert_eq!(world.payloads(2, hushed), ["a"]);
}

#[test]
fn a_stale_leader_neither_commits_nor_confirms() {
    let mut world = World::new(1, 0);
    world.isolated.insert(1);
    assert!(world.propose(1, 0, "lost"));
    world.broker(1).host.confirm(0);
    world.tick(60);
    assert!(world.propose(2, 0, "kept"));
    world.isolated.clear();
    world.tick(10);
    assert_eq!(world.payloads(1, 0), ["kept"]);
    assert!(world.broker(1).confirmed.is_empty());
}

#[test]
fn a_former_leader_does_not_pass_on_a_confirmation_under_anothers_name() {
    let mut world = World::new(1, 0);
    world.isolated.insert(3);
    world.broker(1).host.leave();
    world.tick(2);
    assert_eq!(world.leader(0), Some(2));
    world.isolated.clear();
    world.broker(3).host.confirm(0);
    world.settle();
    assert!(world.broker(3).confirmed.is_empty());
}

#[test]
fn a_follower_confirms_only_once_it_has_applied_what_was_committed() {
    let mut world = World::new(1, 0);
    world.isolated.insert(3);
    assert!(world.propose(1, 0, "a"));
    world.settle();
    world.isolated.clear();
    let token = world.broker(3).host.confirm(0);
    while world.broker(3).confirmed.is_empty() {
        assert!(world.step());
    }
    assert_eq!((world.broker(3).confirmed.clone(), world.payloads(3, 0)), (vec![token], vec!["a".to_owned()]));
}

#[test]
fn a_leader_whose_connection_is_refused_is_replaced_within_a_tick() {
    let mut world = World::new(1, 0);
    world.isolated.insert(1);
    [2, 3].into_iter().for_each(|id| world.broker(id).host.handle_link(1, false));
    world.tick(1);
    assert_eq!(world.leader(0), Some(2));
}

#[test]
fn one_follower_losing_its_link_causes_no_election() {
    let mut world = World::new(1, 0);
    let before = world.broker(1).leadership.clone();
    world.broker(2).host.handle_link(1, false);
    world.tick(100);
    assert_eq!(world.broker(1).leadership, before);
}

#[test]
fn a_follower_that_was_away_catches_up_from_disk() {
    let mut world = World::new(1, 0);
    world.isolated.insert(3);
    for number in 0..400 {
        assert!(world.propose(1, 0, &format!("{number:20000}")));
        world.settle();
    }
    world.isolated.clear();
    world.tick(10);
    assert_eq!(world.payloads(3, 0).len(), 400);
}

#[test]
fn a_leaving_broker_hands_over_and_later_gets_its_groups_back() {
    let mut world = World::new(3, 0);
    world.tick(5);
    world.broker(1).host.leave();
    [2, 3].into_iter().for_each(|id| world.broker(id).host.handle_unfit(1, true));
    world.tick(2);
    assert!(world.broker(1).host.has_left());
    world.tick(100);
    assert_eq!(world.leader(0), Some(2));

    world.cut_power(1);
    [2, 3].into_iter().for_each(|id| world.broker(id).host.handle_unfit(1, false));
    world.tick(100);
    assert_eq!(world.leader(0), Some(1));
}

/// The world itself checks that no two replicas ever apply different entries.
#[test]
fn committed_entries_survive_lossy_networks_stalls_and_power_cuts() {
    let mut committed = 0;
    for seed in 0..40 {
        let mut world = World::new(3, seed);
        world.unreliability = 0.05;
        for step in 0..3000 {
            let (id, group) = (world.rng.u32(1..=3), world.rng.u64(..3));
            match world.rng.u32(..400) {
                0 => BROKERS.into_iter().for_each(|id| world.cut_power(id)),
                1..3 => world.cut_power(id),
                3..5 => world.isolated = [id].into(),
                5..8 => world.isolated.clear(),
                8..12 => world.broker(id).disk_stalled = true,
                12..40 => world.broker(id).disk_stalled = false,
                40..46 => world.broker(id).host.handle_link(id % 3 + 1, group > 0),
                46..200 => drop(world.propose(id, group, &step.to_string())),
                _ => world.broker(id).host.tick(),
            }
            world.step();
        }
        (world.unreliability, world.isolated) = (0.0, [].into());
        BROKERS.into_iter().for_each(|id| world.cut_power(id));
        world.tick(100);
        for (id, group) in BROKERS.into_iter().flat_map(|id| (0..3).map(move |group| (id, group))) {
            assert_eq!(world.broker(id).applied[&group].clone(), world.history[&group], "seed {seed}");
            committed += world.payloads(id, group).len();
        }
    }
    assert!(committed > 10_000, "the runs committed only {committed} entries");
}

#[test]
fn a_preferred_leader_that_cannot_take_over_does_not_stop_writes() {
    let mut world = World::new(2, 0);
    world.isolated.insert(1);
    world.tick(60);
    world.isolated.clear();
    world.tick(10);
    // Its other group keeps it heard from, while this one waits for its disk.
    world.broker(1).disk_stalled = true;
    assert!(world.propose(2, 0, "never synced by broker 1"));
    let mut refused = 0;
    for _ in 0..400 {
        world.tick(1);
        refused += usize::from(!world.propose(2, 0, "a"));
    }
    assert!((1..=10).contains(&refused), "{refused} refused");
}

#[test]
fn a_leader_whose_disk_has_stalled_gives_way() {
    let mut world = World::new(1, 0);
    world.broker(1).disk_stalled = true;
    assert!(world.propose(1, 0, "a"));
    world.tick(65);
    assert!(world.broker(1).host.is_unfit() && world.propose(2, 0, "b"));
    world.settle();
    assert_eq!(world.payloads(2, 0), ["a", "b"]);
}

#[test]
fn a_stalled_follower_delays_no_commit() {
    let mut world = World::new(1, 0);
    world.broker(3).disk_stalled = true;
    for count in 1..=600 {
        assert!(world.propose(1, 0, "a"));
        world.settle();
        assert_eq!(world.payloads(1, 0).len(), count);
    }
}

/// The entry is on brokers 1 and 2 when 1 is lost, and then 2 is lost at once, before it has sent anything.
#[test]
fn two_quick_failovers_keep_a_committed_entry() {
    let mut world = World::new(1, 0);
    world.isolated = [3].into();
    assert!(world.propose(1, 0, "a"));
    world.settle();
    assert_eq!(world.payloads(1, 0), ["a"]);
    [1, 2].into_iter().for_each(|id| world.cut_power(id));
    world.isolated = [1].into();
    world.tick(60);
    assert_eq!(world.leader(0), Some(2));
    world.cut_power(2);
    world.isolated = [2].into();
    world.tick(60);
    assert_eq!([1, 3].map(|id| world.payloads(id, 0)), [["a"], ["a"]]);
}

#[test]
fn a_group_that_has_long_been_idle_still_elects_a_leader() {
    let mut world = World::new(1, 0);
    world.tick(5000);
    world.isolated.insert(1);
    world.tick(60);
    assert_eq!(world.leader(0), Some(2));
}

#[test]
fn many_idle_groups_that_skip_heartbeats_keep_their_leaders() {
    let mut world = World::new(300, 0);
    world.tick(300);
    assert!((0..300).all(|group| world.leader(group) == Some(group as u32 % 3 + 1)));
}
