//! Times, the sweep, spaces and walks.

use super::*;

#[test]
fn times_are_rounded_down_over_their_whole_range() {
    let rig = Rig::of_entries(Policy::Auto, 10);
    for nanos in [1_999_999, START.0 + 1, u64::MAX - 1] {
        let life = Life { loaded: Time(nanos), expires: Time(nanos), pinned: true };
        rig.insert(rig.space, b"key", b"row", life, Origin::Read, Time::ZERO);
        let floor = Time(nanos / 1_000_000 * 1_000_000);
        let stored = rig.get(rig.space, b"key", Time::ZERO, |hit| hit.life());
        assert_eq!(stored, Some(Life { loaded: floor, expires: floor, pinned: true }));
    }
}

#[test]
fn a_row_is_returned_through_its_grace_and_then_dropped_on_access() {
    let mut rig = Rig::of_entries(Policy::Auto, 10);
    rig.put(1, b"row", START, Origin::Read);
    rig.now = START + HOUR - Duration::from_nanos(1);
    assert_eq!(rig.held(1..2), [1]);
    rig.now = START + HOUR;
    assert_eq!(rig.held(1..2), [0; 0]);
    assert_eq!((rig.stats().entries, rig.stats().expirations), (0, 1));
}

#[test]
fn mass_expiry_is_swept_in_slices() {
    let mut rig = Rig::new(Policy::Auto, 64 * MIB, None);
    for key in 0..2000 {
        rig.put(key, b"row", START, Origin::Warm);
    }
    assert!(!rig.sweep(rig.now));
    assert!(rig.sweep(START + HOUR));
    assert_eq!(rig.stats().entries, 2000 - SLICE);
    rig.sweep_all(START + HOUR);
    assert_eq!((rig.stats().used_bytes, rig.stats().expirations), (0, 2000));
}

#[test]
fn a_closed_space_stays_closed_when_its_slot_is_reused() {
    let mut rig = Rig::of_entries(Policy::Auto, 10);
    let closed = rig.space;
    rig.close_space(closed);
    rig.space = rig.open_space(HOUR);
    assert_eq!(rig.space.slot, closed.slot);
    rig.read([1]);

    let key = 1u32.to_le_bytes();
    rig.close_space(closed);
    rig.set_grace(closed, HOUR);
    assert_eq!(rig.insert(closed, &key, b"", life(Time::NEVER), Origin::Read, START), Kept::Full);
    assert_eq!(rig.get(closed, &key, START, |_| ()), None);
    assert_eq!(rig.remove(closed, &key), None);
    assert_eq!(rig.usage(closed), Usage::default());
    assert_eq!(rig.held(1..2), [1]);
}

#[test]
fn closed_spaces_do_not_pile_up_without_a_sweep() {
    let mut rig = Rig::new(Policy::AllKeysLru, MIB, None);
    for _ in 0..2 * MAX_CLOSED {
        rig.read([1]);
        rig.close_space(rig.space);
        rig.space = rig.open_space(HOUR);
        assert!(rig.space.slot as usize <= MAX_CLOSED);
    }
}

#[test]
fn a_walk_goes_from_hot_rows_to_unread_ones() {
    for policy in [Policy::Auto, Policy::AllKeysLru, Policy::AllKeysLfu] {
        let mut rig = Rig::of_entries(policy, 1000);
        for key in 0..200 {
            rig.put(key, b"row", Time::NEVER, Origin::Warm);
        }
        rig.read((200..1000).chain((500..520).cycle().take(100)));
        let keys = rig.walked();
        assert_eq!(keys.len(), 1000);
        assert!((500..520).all(|key| keys[..100].contains(&key)), "{policy}");
        assert!(keys[800..].iter().all(|key| *key < 200), "{policy}");
    }
}

#[test]
fn a_walk_skips_closed_and_dead_rows_and_follows_a_broken_one() {
    let mut rig = Rig::of_entries(Policy::Auto, 1000);
    rig.read(500..600);
    rig.close_space(rig.space);
    rig.space = rig.open_space(Duration::ZERO);
    rig.read(0..100);
    rig.put(100, b"row", START, Origin::Read);
    rig.walk(rig.now, |_, _, _, _| ControlFlow::Break(()));
    let mut keys = rig.walked();
    keys.sort_unstable();
    assert_eq!(keys, (0..100).collect::<Vec<_>>());
}

#[test]
fn a_walk_visits_each_lasting_row_once_while_rows_move() {
    let mut rig = Rig::new(Policy::Auto, MIB, None);
    rig.read(0..4000);
    let mut visits = vec![0; 4000];
    let mut rng = fastrand::Rng::with_seed(1);
    rig.walk(rig.now, |space, key, _, life| {
        visits[u32::from_le_bytes(key.try_into().unwrap()) as usize] += 1;
        let mut key = |keys| rng.u32(keys).to_le_bytes();
        let removed = key(0..2000);
        let read = key(0..4000);
        let resized = key(2000..4000);
        rig.remove(space, &removed);
        rig.get(space, &read, rig.now, |_| ());
        rig.insert(space, &resized, &[0; 20][..rng.usize(..20)], life, Origin::Refresh, rig.now);
        ControlFlow::Continue(())
    });
    assert!(visits[..2000].iter().all(|visits| *visits <= 1));
    assert!(visits[2000..].iter().all(|visits| *visits == 1));
}
