//! Threads that share a store.

use std::sync::atomic::{AtomicBool, Ordering};

use strum::IntoEnumIterator;

use super::*;

#[test]
fn the_bounds_hold_and_values_stay_whole_under_concurrent_use() {
    const MAX_BYTES: usize = 100_000;
    const MAX_ENTRIES: usize = 150;
    let is_whole = |key: &[u8], value: &[u8]| value.first_chunk() == Some(&[key[0]; 2]);
    let work = |rig: &Rig, seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for turn in 0..1500 {
            let key = [rng.u8(..)];
            let now = START + Duration::from_millis(turn);
            match rng.u16(..1000) {
                0..400 => {
                    let whole = rig.get(rig.space, &key, now, |hit| {
                        hit.value().whole(|value| is_whole(&key, value))
                    });
                    assert_ne!(whole, Some(false));
                }
                400..900 => {
                    let value = vec![key[0]; 2 << rng.u8(..13)];
                    let life = life(now + Duration::from_millis(rng.u64(..500)));
                    let origin = [Origin::Read, Origin::Refresh, Origin::Warm][rng.usize(..3)];
                    rig.insert(rig.space, &key, &value, life, origin, now);
                }
                900..940 => _ = rig.remove(rig.space, &key),
                940..980 => _ = rig.set_expiry(rig.space, &key, Time::NEVER, now),
                980..995 => _ = rig.sweep(now),
                _ => rig.walk(now, |_, key, value, _| {
                    assert!(is_whole(key, value));
                    ControlFlow::Continue(())
                }),
            }
            let stats = rig.stats();
            assert!(stats.used_bytes <= MAX_BYTES && stats.entries <= MAX_ENTRIES, "{stats:?}");
        }
    };
    for policy in Policy::iter() {
        let rig = &Rig::of_entries(policy, MAX_ENTRIES);
        rig.set_limits(MAX_BYTES, Some(MAX_ENTRIES));
        rig.set_grace(rig.space, Duration::from_millis(50));
        std::thread::scope(|scope| {
            for seed in 0..4 {
                scope.spawn(move || work(rig, seed));
            }
        });
    }
}

#[test]
fn a_reader_sees_no_gap_while_a_row_is_replaced() {
    let mut rig = Rig::of_entries(Policy::Auto, 1);
    rig.read([1]);
    let key = 1u32.to_le_bytes();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for len in 0..5000 {
                let value = vec![0; len];
                let life = life(Time::NEVER);
                rig.insert(rig.space, &key, &value, life, Origin::Refresh, START);
            }
            done.store(true, Ordering::Release);
        });
        while !done.load(Ordering::Acquire) {
            assert!(rig.get(rig.space, &key, START, |_| ()).is_some());
        }
    });
}
