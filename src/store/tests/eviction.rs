//! What leaves a store that is too large for its sample to cover.

use strum::IntoEnumIterator;

use super::*;

#[test]
fn policies_are_spelt_as_in_redis() {
    let spellings = "auto noeviction allkeys-lru allkeys-lfu allkeys-random \
                     volatile-lru volatile-lfu volatile-random volatile-ttl";
    for (policy, name) in Policy::iter().zip(spellings.split(' ')) {
        assert_eq!(policy.to_string(), name);
        let name = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name);
        assert_eq!(serde::Deserialize::deserialize(name), Ok(policy));
    }
}

#[test]
fn max_entries_is_reached_and_never_passed() {
    for (policy, entries) in Policy::iter().flat_map(|policy| [(policy, 1), (policy, 100)]) {
        let mut rig = Rig::of_entries(policy, entries);
        for key in 0..300 {
            rig.read([key]);
            assert_eq!(rig.stats().entries, entries.min(key as usize + 1), "{policy}");
        }
    }
}

#[test]
fn auto_keeps_a_hot_set_through_a_scan() {
    for hot in [100, 500, 800] {
        let mut rig = Rig::of_entries(Policy::Auto, 1000);
        rig.read((0..hot).cycle().take(4 * hot as usize));
        rig.read(10_000..15_000);
        let held = rig.held(0..hot).len();
        assert!(held >= hot as usize * 95 / 100, "{held} of {hot}");
    }
}

#[test]
fn auto_follows_a_working_set_that_moves() {
    let mut rig = Rig::of_entries(Policy::Auto, 500);
    rig.read((0..500).cycle().take(10_000));
    rig.read((1000..1400).cycle().take(1600));
    assert!(rig.read(1000..1400) >= 380);
}

#[test]
fn auto_holds_part_of_a_loop_that_does_not_fit() {
    let mut rig = Rig::of_entries(Policy::Auto, 400);
    rig.read((0..600).cycle().take(6000));
    assert!(rig.read((0..600).cycle().take(1200)) >= 700);
}

#[test]
fn auto_gives_up_one_large_row_sooner_than_many_small_ones() {
    let mut rig = Rig::new(Policy::Auto, MIB, None);
    rig.read(0..1000);
    for key in 1000..1100 {
        assert_eq!(rig.put(key, &[0; 50_000], Time::NEVER, Origin::Read), Kept::Yes);
    }
    assert!(rig.held(0..1000).len() >= 500);
}

#[test]
fn auto_keeps_a_large_row_that_is_hot() {
    let mut rig = Rig::new(Policy::Auto, MIB / 2, None);
    let mut loads = 0;
    for key in 1..10_000 {
        rig.read([key]);
        if key % 10 == 0 && rig.get(rig.space, &[0; 4], rig.now, |_| ()).is_none() {
            rig.put(0, &[0; 50_000], Time::NEVER, Origin::Read);
            loads += 1;
        }
    }
    assert!(loads <= 20, "{loads}");
}

#[test]
fn sampled_lru_and_lfu_keep_the_half_in_use() {
    for policy in [Policy::AllKeysLru, Policy::AllKeysLfu] {
        let mut rig = Rig::of_entries(policy, 1000);
        rig.read((0..1000).chain(0..500).chain(1000..1300));
        assert!(rig.held(0..500).len() >= 495, "{policy}");
    }
}

#[test]
fn lfu_forgets_uses_long_past() {
    let mut rig = Rig::of_entries(Policy::AllKeysLfu, 2);
    rig.read([1; 100]);
    rig.now = rig.now + Duration::from_secs(600);
    rig.read([2, 3]);
    assert_eq!(rig.held(0..4), [2, 3]);
}

#[test]
fn a_reloaded_row_has_its_standing_back() {
    for policy in [Policy::Auto, Policy::AllKeysLfu] {
        let mut rig = Rig::of_entries(policy, 10);
        rig.read([0; 5]);
        assert_eq!(rig.remove(rig.space, &0u32.to_le_bytes()), Some(true));
        rig.put(0, b"new", Time::NEVER, Origin::Refresh);
        rig.read(1..50);
        assert_eq!(rig.remove(rig.space, &0u32.to_le_bytes()), Some(false), "{policy}");
    }
}

#[test]
fn unread_rows_go_first_and_last_warmed_first() {
    let mut rig = Rig::of_entries(Policy::Auto, 1000);
    for key in 0..1100 {
        let kept = rig.put(key, b"row", Time::NEVER, Origin::Warm);
        assert_eq!(kept, if key < 1000 { Kept::Yes } else { Kept::Full });
    }
    rig.read(50..1000);
    rig.sweep_all(rig.now);
    rig.read(2000..2030);
    assert_eq!(rig.held(0..1000), (0..20).chain(50..1000).collect::<Vec<_>>());
}

#[test]
fn closed_and_expired_rows_give_way_before_any_fresh_one() {
    for policy in Policy::iter() {
        let mut rig = Rig::of_entries(policy, 400);
        rig.read(0..10);
        rig.close_space(rig.space);
        rig.space = rig.open_space(HOUR);
        rig.read(0..380);
        for key in 380..390 {
            rig.put(key, b"row", START, Origin::Read);
        }
        rig.read(1000..1020);
        assert_eq!(rig.held(0..390), (0..380).collect::<Vec<_>>(), "{policy}");
        assert_eq!((rig.stats().evictions, rig.stats().expirations), (0, 10));
    }
}

#[test]
fn volatile_policies_find_the_one_row_with_an_expiry() {
    for policy in Policy::iter().filter(|policy| policy.spares_lasting()) {
        let mut rig = Rig::of_entries(policy, 500);
        rig.read([0]);
        for key in 1..=500 {
            assert_eq!(rig.put(key, b"row", Time::NEVER, Origin::Read), Kept::Yes);
        }
        assert_eq!(rig.put(501, b"row", Time::NEVER, Origin::Read), Kept::Full);
        assert_eq!(rig.held(0..502), (1..=500).collect::<Vec<_>>());
    }
}

#[test]
fn rows_of_any_size_come_back_whole_until_they_are_too_big() {
    let mut rig = Rig::new(Policy::Auto, 256 * MIB, None);
    let bytes: Vec<u8> = (0..MIB).map(|n| (n % 251) as u8).collect();
    let lens = || (0..4200).chain([MIB]);
    for len in lens() {
        assert_eq!(rig.put(len as u32, &bytes[..len], Time::NEVER, Origin::Refresh), Kept::Yes);
    }
    for len in lens() {
        let whole = |value: &[u8], _| value == &bytes[..len];
        assert_eq!(rig.peek(rig.space, &(len as u32).to_le_bytes(), START, whole), Some(true));
    }
    let insert = |key| rig.insert(rig.space, key, b"", life(Time::NEVER), Origin::Read, START);
    assert_eq!(insert(&bytes[..4096]), Kept::Yes);
    assert_eq!(insert(&bytes[..8192]), Kept::TooBig);
    assert_eq!(rig.put(7, &vec![0; 33 * MIB], Time::NEVER, Origin::Read), Kept::TooBig);
    assert_eq!(rig.held(6..9), [6, 8]);
}
