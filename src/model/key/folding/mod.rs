//! The coarse form of a text key that only the database can compare.
//!
//! Keys that the collation takes for equal have the same coarse form. Unequal keys may share one too,
//! so it can prove that a key is absent, but never that two keys are the same.
//!
//! The form keeps Latin letters, digits, Greek, Cyrillic, kana, Hangul and common Han, without case
//! or accents, and drops the rest. Snapshots hold hashes of the form, so any change to it must make
//! older snapshots' filters invalid.

mod tables;

use std::collections::HashMap;
use std::sync::LazyLock;

use icu_normalizer::DecomposingNormalizerBorrowed;

use self::tables::{DECOMPOSED, NUMERALS, RADICALS, VARIANTS, ZEROS};

/// A family of collations that can share one coarse form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Folding {
    /// For collations that know characters above U+FFFF, and so take `𝐚` for `a`.
    AllPlanes,
    /// For collations that take all characters above U+FFFF for equal. Those are dropped.
    BasicPlane,
    /// For `latin1_swedish_ci`, where `Ü` is `Y` and `Å`, `Ä` and `Ö` are punctuation.
    Swedish,
}

impl Folding {
    /// For PostgreSQL's `citext`, which compares in lower case.
    pub const CITEXT: Folding = Folding::AllPlanes;

    /// From a MySQL/MariaDB collation name such as "utf8mb4_0900_ai_ci"; None unless verified.
    pub fn of_collation(name: &str) -> Option<Folding> {
        match name {
            "utf8mb4_0900_ai_ci" | "utf8mb4_0900_as_ci" => Some(Folding::AllPlanes),
            "utf8mb4_uca1400_ai_ci" | "utf8mb4_uca1400_as_ci" => Some(Folding::AllPlanes),
            "utf8mb4_unicode_520_ci" => Some(Folding::AllPlanes),
            "utf8mb4_general_ci" | "utf8mb4_general_nopad_ci" => Some(Folding::BasicPlane),
            "utf8mb4_unicode_ci" | "utf8mb3_unicode_ci" => Some(Folding::BasicPlane),
            "utf8mb3_general_ci" | "ascii_general_ci" => Some(Folding::BasicPlane),
            "latin1_swedish_ci" => Some(Folding::Swedish),
            _ => None,
        }
    }

    /// Appends the coarse form, which is UTF-8 and may be empty.
    pub fn append(self, text: &str, coarse: &mut Vec<u8>) {
        let start = coarse.len();
        coarse.reserve(text.len());
        let mut push = |byte: u8| {
            // `ß` is `s` in some collations and `ss` in others, so a run of `s` counts as one.
            if byte != b's' || coarse[start..].last() != Some(&b's') {
                coarse.push(byte);
            }
        };
        for c in text.chars() {
            match (self, c) {
                (_, '0'..='9' | 'a'..='z' | 'A'..='Z') => push((c as u8).to_ascii_lowercase()),
                (_, ..='\x7F') | (Folding::BasicPlane, '\u{10000}'..) => {}
                (Folding::Swedish, 'Ü' | 'ü') => push(b'y'),
                (Folding::Swedish, 'Å' | 'å' | 'Ä' | 'ä' | 'Æ' | 'æ' | 'Ö' | 'ö') => {}
                // latin1 has few of these, and takes none of them for another character.
                (Folding::Swedish, '\u{100}'..) => {}
                _ if decomposes(c) => DecomposingNormalizerBorrowed::new_nfkd()
                    .normalize_iter(std::iter::once(c))
                    .for_each(|part| fold(part, &mut push)),
                _ => fold(c, &mut push),
            }
        }
    }
}

fn decomposes(c: char) -> bool {
    let next = DECOMPOSED.partition_point(|&(_, last)| last < c as u32);
    DECOMPOSED.get(next).is_some_and(|&(first, _)| first <= c as u32)
}

/// Pushes what is kept of a character that has been decomposed already.
fn fold(c: char, push: &mut impl FnMut(u8)) {
    if let Some(text) = EXCEPTIONS.get(&c) {
        return text.bytes().for_each(push);
    }
    let kept = match c {
        // `general_ci` takes iota for the mark U+0345, which the other collations ignore.
        'Ι' | 'ι' => return,
        'A'..='Z' | 'Α'..='Ρ' | 'Σ'..='Ω' | 'А'..='Я' => character(c as u32 + 0x20),
        'Ѐ'..='Џ' => character(c as u32 + 0x50),
        'ァ'..='ヶ' => character(c as u32 - 0x60),
        '0'..='9' | 'a'..='z' | 'α'..='ω' | 'а'..='џ' | 'ぁ'..='ゖ' | '一'..='龥' => c,
        // The jamo that Hangul syllables decompose into.
        '\u{1100}'..='\u{1112}' | '\u{1161}'..='\u{1175}' | '\u{11A8}'..='\u{11C2}' => c,
        _ => return,
    };
    kept.encode_utf8(&mut [0; 4]).bytes().for_each(push);
}

fn character(code: u32) -> char {
    char::from_u32(code).expect("the tables hold no surrogates")
}

/// Characters that have no decomposition, but that some collation takes for text that is kept.
static EXCEPTIONS: LazyLock<HashMap<char, String>> = LazyLock::new(|| {
    let mut all = HashMap::new();
    for (text, variants) in VARIANTS {
        all.extend(variants.chars().map(|c| (c, text.to_string())));
    }
    let digits = ZEROS.iter().map(|&zero| (zero, zero + 9, 0));
    for (first, last, value) in digits.chain(NUMERALS.iter().copied()) {
        all.extend((first..=last).zip(value..).map(|(c, n)| (character(c), n.to_string())));
    }
    // White letters on black circles, and on black squares.
    for first in ['\u{1F150}', '\u{1F170}'] {
        all.extend((first..).zip(('a'..='z').map(String::from)));
    }
    let radicals = ('\u{2E80}'..).zip(RADICALS.chars()).filter(|&(_, han)| han != '-');
    all.extend(radicals.map(|(c, han)| (c, han.to_string())));
    // MySQL decomposes the unassigned code points after the last Hangul syllable as if they were more.
    all.insert('\u{D7A4}', "\u{1161}".to_string());
    let tails = ('\u{D7A5}'..='\u{D7AF}').zip('\u{11A8}'..);
    all.extend(tails.map(|(c, tail)| (c, format!("\u{1161}{tail}"))));
    all
});

#[cfg(test)]
mod tests {
    use super::Folding::{self, AllPlanes, BasicPlane, Swedish};

    fn coarse(folding: Folding, text: &str) -> String {
        let mut coarse = Vec::new();
        folding.append(text, &mut coarse);
        String::from_utf8(coarse).unwrap()
    }

    #[test]
    fn keeps_what_tells_keys_apart() {
        assert_eq!(coarse(AllPlanes, "Jo.Ng-42@Example.com  "), "jong42examplecom");
        assert_eq!(coarse(AllPlanes, "Straße Ærø ﬁ Ａ٣"), "straseaerofia3");
        assert_eq!(coarse(AllPlanes, "Йод Λόγος ガッコウ 東京"), "иодλογοσかつこう東京");
        assert_ne!(coarse(AllPlanes, "서울"), coarse(AllPlanes, "부산"));
    }

    #[test]
    fn families_differ() {
        let forms = [AllPlanes, BasicPlane, Swedish].map(|folding| coarse(folding, "𝐚üöé"));
        assert_eq!(forms, ["auoe", "uoe", "ye"]);
    }

    #[test]
    fn does_not_depend_on_what_came_before() {
        let mut coarse = b"s".to_vec();
        AllPlanes.append("s-s", &mut coarse);
        assert_eq!(coarse, b"ss");
    }

    /// If this fails, the Bloom filters in existing snapshots would deny keys that exist.
    #[test]
    fn the_form_is_pinned() {
        let text: String = ('\0'..=char::MAX).collect();
        let step = |sum: u64, byte: u8| sum.wrapping_mul(257).wrapping_add(byte.into());
        let sums = [AllPlanes, BasicPlane, Swedish].map(|f| coarse(f, &text).bytes().fold(0, step));
        assert_eq!(sums, [3291624186575065906, 8554135703724517020, 1605565906127292208]);
    }
}
