//! Searches by expiry, by turn and by space, in stores of many pages.

use super::*;

const ROW: &[u8] = &[7; 200];

fn after(millis: u64) -> Time {
    START + HOUR + Duration::from_millis(millis)
}

#[test]
fn entries_leave_in_the_order_of_their_expiry_over_many_pages() {
    const COUNT: u32 = 12_000;
    let mut rig = Rig::new(Policy::VolatileTtl, 16 * MIB, None);
    let mut keys: Vec<_> = (0..COUNT).collect();
    fastrand::shuffle(&mut keys);
    for key in keys {
        rig.put(key, &ROW[..100 + key as usize % 100], after(key.into()), Origin::Read);
    }
    for left in [COUNT - 1, COUNT / 2, 10] {
        rig.set_limits(16 * MIB, Some(left as usize));
        assert_eq!(rig.held(0..COUNT), Vec::from_iter(COUNT - left..COUNT));
        rig.check();
    }
}

#[test]
fn spaces_that_share_pages_are_swept_listed_and_reclaimed_each_by_itself() {
    // More spaces than a page's summary has bits.
    const SPACES: u32 = 300;
    const KEYS: u32 = 30;
    let rig = Rig::new(Policy::Auto, 16 * MIB, None);
    let grace = |number: u32| if number.is_multiple_of(3) { Duration::ZERO } else { HOUR };
    let spaces: Vec<_> = (0..SPACES).map(|number| rig.open_space(grace(number))).collect();
    for (key, space) in (0..KEYS).flat_map(|key| spaces.iter().map(move |space| (key, *space))) {
        rig.insert(space, &key.to_le_bytes(), ROW, life(after(key.into())), Origin::Read, START);
    }

    rig.set_grace(spaces[1], Duration::ZERO);
    let now = after(9);
    rig.sweep_all(now);
    for (number, space) in (0..).zip(&spaces) {
        let dead = if number == 1 || grace(number).is_zero() { 10 } else { 0 };
        assert_eq!(rig.usage(*space).entries as u32, KEYS - dead, "space {number}");
    }

    let mut left = rig.stats().entries;
    for space in spaces.into_iter().skip(2).step_by(30) {
        rig.hide_space(space);
        let mut keys = Vec::new();
        rig.hidden_keys(space, now, |_, key| {
            keys.push(u32::from_le_bytes(key.try_into().unwrap()))
        });
        keys.sort();
        assert_eq!(keys, Vec::from_iter(0..KEYS));

        rig.close_space(space);
        rig.sweep_all(now);
        left -= keys.len();
        assert_eq!(rig.stats().used_bytes, left * slab::cost(4, ROW.len()));
        rig.check();
    }
}

#[test]
fn a_volatile_policy_finds_the_few_volatile_entries_among_many_that_last() {
    const COUNT: u32 = 10_000;
    for one_in in [2, 50, 1000] {
        let mut rig = Rig::new(Policy::VolatileLru, 16 * MIB, None);
        let is_volatile = |key: &u32| key.is_multiple_of(one_in);
        for key in 0..COUNT {
            rig.put(key, ROW, if is_volatile(&key) { after(0) } else { Time::NEVER }, Origin::Read);
        }
        let volatile = COUNT / one_in;
        rig.set_limits(16 * MIB, Some((COUNT - volatile / 2) as usize));
        let newer_half = rig.held(COUNT / 2..COUNT).into_iter().filter(is_volatile).count() as u32;
        assert!(newer_half >= volatile * 9 / 20, "{newer_half} of {volatile} are left");

        rig.set_limits(16 * MIB, Some(0));
        assert_eq!(rig.held(0..COUNT), Vec::from_iter((0..COUNT).filter(|key| !is_volatile(key))));
    }
}

#[test]
fn unread_entries_leave_last_first_after_others_were_read_removed_and_moved() {
    const COUNT: u32 = 3000;
    let mut rig = Rig::new(Policy::AllKeysLru, 16 * MIB, None);
    for key in 0..COUNT {
        rig.put(key, ROW, after(0), Origin::Warm);
    }
    rig.read((0..COUNT).step_by(5));
    for key in (1..COUNT).step_by(5) {
        rig.remove(rig.space, &key.to_le_bytes());
        rig.put(COUNT + key, &ROW[..key as usize % 150], after(0), Origin::Read);
    }
    rig.set_limits(16 * MIB, Some((COUNT - 900) as usize));
    let is_left = |key: &u32| key.is_multiple_of(5) || (key % 5 != 1 && *key < 1500);
    assert_eq!(rig.held(0..COUNT), Vec::from_iter((0..COUNT).filter(is_left)));
}
