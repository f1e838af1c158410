use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn normal(kind: KeyKind, text: &str) -> Option<String> {
    let format = KeyFormat(vec![kind]);
    Some(format.parts(&format.parse(&[text]).ok()?).collect())
}

#[test]
fn spellings_of_one_key_share_a_normal_form() {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let instant = KeyKind::Timestamp { instant: true };
    for (kind, spelling, expected) in [
        (KeyKind::signed(32), "007", "7"),
        (KeyKind::signed(32), "-0", "0"),
        (KeyKind::signed(64), "-9223372036854775808", "-9223372036854775808"),
        (KeyKind::unsigned(64), "+18446744073709551615", "18446744073709551615"),
        (KeyKind::Uuid, "A0EEBC999C0B4EF8BB6D6BB9BD380A11", uuid),
        (KeyKind::Decimal, "-00.50", "-0.5"),
        (KeyKind::Decimal, "-0.0", "0"),
        (KeyKind::Decimal, "100.", "100"),
        (KeyKind::Boolean, "T", "true"),
        (instant, "2006-02-15 10:04:33.500+05:30", "2006-02-15T04:34:33.5"),
        (instant, "2006-02-15T04:34:33Z", "2006-02-15T04:34:33"),
        (KeyKind::Binary, "DEAD", "\\xdead"),
        (KeyKind::Text(Comparison::Padded), " a  ", " a"),
        (KeyKind::Text(Comparison::AsciiCaseBlind), "AÉ", "aÉ"),
    ] {
        assert_eq!(normal(kind, spelling).as_deref(), Some(expected), "{spelling}");
    }
}

#[test]
fn a_key_outside_its_type_is_refused() {
    for (kind, text) in [
        (KeyKind::signed(32), "2147483648"),
        (KeyKind::signed(32), "1.0"),
        (KeyKind::signed(32), " 1"),
        (KeyKind::unsigned(64), "-1"),
        (KeyKind::Decimal, "."),
        (KeyKind::Decimal, "1e5"),
        (KeyKind::Date, "2023-02-29"),
        (KeyKind::Date, "2023-02-01T10:00"),
        (KeyKind::Timestamp { instant: false }, "2006-02-15T04:34:33+01:00"),
        (KeyKind::Timestamp { instant: false }, "2006-02-15T04:34:33.0000001"),
        (KeyKind::Binary, "abc"),
        (KeyKind::Text(Comparison::Exact), "a\0"),
    ] {
        assert_eq!(normal(kind, text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_normal_form_parses_to_the_same_key(
        parts in prop::collection::vec(
            (
                prop::sample::select(&crate::testing::fuzzing::KEY_KINDS),
                "[-+]?[0-9]{0,20}(\\.[0-9]{0,3})?|[12][0-9]{3}-0[1-9]-[0-2][0-9](T1[0-9]:00:00(Z|\\+05:30)?)?|[0-9a-fA-F]{32}|.{0,8}",
            ),
            1..3,
        ),
    ) {
        let (kinds, texts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let format = KeyFormat(kinds);
        if let Ok(key) = format.parse(&texts) {
            let normal: Vec<_> = format.parts(&key).collect();
            prop_assert_eq!(format.parse(&normal), Ok(key.clone()));
        }
    }

    #[test]
    fn composite_keys_differ_where_any_part_does(a in "[ab/,]{0,3}", b in "[ab/,]{0,3}", c in "[ab/,]{0,3}", d in "[ab/,]{0,3}") {
        let format = KeyFormat(vec![KeyKind::Text(Comparison::Exact); 2]);
        prop_assert_eq!(format.parse(&[&a, &b]) == format.parse(&[&c, &d]), a == c && b == d);
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_quick_way_to_parse_an_id_agrees_with_the_general_one(
        text in "[-+ ]?[0-9]{0,20}|9{1,20}", bits in 8..=64_u32, is_signed: bool,
    ) {
        let kind = if is_signed { KeyKind::signed(bits) } else { KeyKind::unsigned(bits) };
        let format = KeyFormat(vec![kind]);
        prop_assert_eq!(format.parse(&[&text]), format.parse_any(&[&text]));
    }
}
