use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::super::activity::Unsent;
use super::super::wire::{Protocol, Wire, WireState};
use super::*;

const LARGE: usize = 16 << 20;

fn calm() -> Conditions {
    Conditions::calm(Duration::ZERO)
}

fn connection() -> Arc<Activity> {
    let activity = Activity::new(Budget::set_apart());
    activity.room.set(20 << 10);
    activity
}

/// The first ruling that isn't to leave it, and the second that it comes in. `act` is what the
/// connection does each second.
fn first_ruling(
    activity: &Arc<Activity>,
    conditions: Conditions,
    mut act: impl FnMut(),
) -> Option<(Ruling, u64)> {
    let start = Instant::now();
    let mut watch = Watch::new(activity.clone(), tokio::spawn(async {}).abort_handle(), start);
    (0..1000).find_map(|second| {
        act();
        let ruling = watch.judge(start + Duration::from_secs(second), &conditions);
        (ruling != Ruling::Leave).then_some((ruling, second))
    })
}

/// A client that takes `rate` bytes a second of an endless answer.
fn reader(rate: usize, conditions: Conditions) -> Option<(Ruling, u64)> {
    let activity = connection();
    let mut answer = Unsent::new(activity.clone(), LARGE, 0);
    first_ruling(&activity, conditions, || {
        answer.advance(rate);
        activity.written.add(rate);
    })
}

#[tokio::test]
async fn half_a_request_is_cut_off_long_before_an_idle_connection() {
    let (mut client, mut server) = tokio::io::duplex(64);
    let activity = connection();
    let state = WireState::default();
    let mut wire = Wire::new(&mut server, &[], Protocol::Http1, &activity, &state);
    state.begin_turn();
    client.write_all(b"G").await.unwrap();
    wire.read_u8().await.unwrap();
    assert_eq!(first_ruling(&activity, calm(), || {}), Some((Ruling::Abort, 13)));
    assert_eq!(first_ruling(&connection(), calm(), || {}), Some((Ruling::Abort, 621)));
}

#[tokio::test]
async fn a_trickling_reader_is_cut_off_and_a_slow_one_is_not() {
    assert_eq!(reader(0, calm()), Some((Ruling::Abort, 31)));
    assert_eq!(reader(100, calm()), Some((Ruling::Abort, 31)));
    assert_eq!(reader(10_000, calm()), None);
}

#[tokio::test]
async fn a_stalled_answer_is_not_hidden_by_others_that_move() {
    let activity = connection();
    let _stalled = Unsent::new(activity.clone(), 100, 0);
    let ruling = first_ruling(&activity, calm(), || {
        activity.begun.add(1);
        Unsent::new(activity.clone(), LARGE, 0).advance(LARGE);
        activity.written.add(LARGE);
    });
    assert_eq!(ruling, Some((Ruling::Abort, 31)));
}

#[tokio::test]
async fn only_those_that_hold_what_is_wanted_must_hurry() {
    let wanted = Conditions { is_short_of_answers: true, ..calm() };
    assert_eq!(reader(100_000, wanted), Some((Ruling::Abort, 1)));
    assert_eq!(reader(LARGE / 4, wanted), None);

    let activity = connection();
    let _small = Unsent::new(activity.clone(), 100, 0);
    assert_eq!(first_ruling(&activity, wanted, || {}), Some((Ruling::Abort, 31)));
    let short = Conditions { short_for: Some(PERIOD), ..calm() };
    assert_eq!(first_ruling(&activity, short, || {}), Some((Ruling::Abort, 1)));
}

#[tokio::test]
async fn an_idle_connection_gives_way_when_room_is_short() {
    let short = Conditions { short_for: Some(PERIOD), ..calm() };
    let activity = connection();
    assert_eq!(first_ruling(&activity, short, || {}), Some((Ruling::Rest, 0)));
    activity.is_stateful.set(true);
    let ping = || activity.written.add(17);
    assert_eq!(first_ruling(&activity, short, ping), Some((Ruling::Close, 1)));

    let request = || activity.begun.add(1);
    assert_eq!(first_ruling(&activity, short, request), None);
    let long_short = Conditions { short_for: Some(TURN), ..calm() };
    assert_eq!(first_ruling(&activity, long_short, request), Some((Ruling::Close, 5)));
}
