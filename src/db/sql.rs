//! SQL text as a type of its own, so that a string from outside can't reach a database unescaped.

use std::borrow::Cow;
use std::fmt::{self, Write as _};

/// A statement, or a part of one. It is made from:
///
/// - text in this program (`&'static str`), and numbers;
/// - a [`Dialect`](super::Dialect)'s quoting and escaping;
/// - other `Sql`, by [`sql!`], [`Sql::join`] or [`Sql::fill`];
/// - text that is SQL already, by [`Sql::verbatim`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sql(Cow<'static, str>);

/// Like `format!`, but gives [`Sql`] and takes only [`Fragment`]s. Each argument is listed by
/// name: `sql!("SELECT {column} FROM {table}", column, table = dialect.table(name))`.
macro_rules! sql {
    ($template:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        // With `concat!` around the template, `format!` can't capture a variable that is not listed.
        $crate::db::Sql::verbatim(format!(
            concat!($template)
            $(, $name = $crate::db::Fragment::checked(&$crate::db::sql!(@value $name $($value)?)))*
        ))
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}
pub(crate) use sql;

impl Sql {
    /// Takes text that is SQL already, and checks nothing. It is for the operator's `where` and
    /// `order_by`, and for definitions that were read back from the database's own catalog.
    pub fn verbatim(text: impl Into<String>) -> Sql {
        Sql(Cow::Owned(text.into()))
    }

    /// Takes a name or a literal that a dialect has just quoted and escaped.
    pub(super) fn escaped(text: String) -> Sql {
        Sql(Cow::Owned(text))
    }

    /// A number or a boolean, which needs no quotes. Any other text gives `None`.
    pub(super) fn scalar(text: &str) -> Option<Sql> {
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte))
            && text.strip_prefix('-').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit())
            && text.ends_with(|c: char| c.is_ascii_digit())
            && !text.contains("--");
        (is_number || matches!(text, "true" | "false")).then(|| Sql(Cow::Owned(text.into())))
    }

    /// Empty, with room for `bytes`.
    pub(super) fn with_capacity(bytes: usize) -> Sql {
        Sql(Cow::Owned(String::with_capacity(bytes)))
    }

    pub fn join(parts: impl IntoIterator<Item: Fragment>, separator: &'static str) -> Sql {
        let mut joined = Sql::default();
        joined.push_joined(parts, separator);
        joined
    }

    /// Replaces each `{name}` in a template that has a value, and leaves other braces alone. It
    /// makes one pass, so nothing in a value is taken for a placeholder.
    pub fn fill(template: &'static str, values: &[(&str, Sql)]) -> Sql {
        let mut filled = Sql::default();
        let mut rest = template;
        while let Some((before, after_brace)) = rest.split_once('{') {
            filled.push(before);
            let placeholder = values.iter().find_map(|(name, value)| {
                Some((value, after_brace.strip_prefix(name)?.strip_prefix('}')?))
            });
            if let Some((value, after_placeholder)) = placeholder {
                filled.push(value);
                rest = after_placeholder;
            } else {
                filled.push("{");
                rest = after_brace;
            }
        }
        filled.push(rest);
        filled
    }

    pub fn push(&mut self, part: impl Fragment) {
        write!(self.0.to_mut(), "{part}").expect("writing to memory");
    }

    pub fn push_joined(
        &mut self,
        parts: impl IntoIterator<Item: Fragment>,
        separator: &'static str,
    ) {
        for (index, part) in parts.into_iter().enumerate() {
            if index > 0 {
                self.0.to_mut().push_str(separator);
            }
            self.push(part);
        }
    }

    /// `marker` must be something that no quoted name or literal in this SQL can hold.
    pub(super) fn replace(&self, marker: &'static str, with: &Sql) -> Sql {
        Sql(Cow::Owned(self.0.replace(marker, with.as_str())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<&'static str> for Sql {
    fn from(text: &'static str) -> Sql {
        Sql(Cow::Borrowed(text))
    }
}

impl From<&Sql> for Sql {
    fn from(sql: &Sql) -> Sql {
        sql.clone()
    }
}

impl<F: Fragment> FromIterator<F> for Sql {
    fn from_iter<I: IntoIterator<Item = F>>(parts: I) -> Sql {
        Sql::join(parts, "")
    }
}

impl fmt::Display for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Hex digits and nothing else, to stand inside a binary literal.
pub struct Hex<'a>(Cow<'a, str>);

impl Hex<'_> {
    pub(super) fn of(bytes: &[u8]) -> Hex<'static> {
        Hex(hex::encode(bytes).into())
    }

    pub(super) fn parse(digits: &str) -> Option<Hex<'_>> {
        digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(Hex(digits.into()))
    }
}

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What may stand in SQL as it is printed. A `String` may not, nor may a `&str` that borrows one.
pub trait Fragment: fmt::Display + sealed::Sealed {
    /// [`sql!`] passes each argument through this, so that no other type compiles.
    fn checked(&self) -> &Self {
        self
    }
}

impl<T: fmt::Display + sealed::Sealed> Fragment for T {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Sql {}
    impl Sealed for super::Hex<'_> {}
    impl Sealed for &'static str {}
    impl Sealed for bool {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
    impl Sealed for u128 {}
    impl Sealed for usize {}
    impl Sealed for f64 {}
    impl<T: Sealed> Sealed for &T {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_taken_for_a_placeholder() {
        let values = [("a", Sql::from("'{b}'")), ("b", Sql::from("2"))];
        assert_eq!(Sql::fill("{a}, '{}', {c}, {b}", &values).as_str(), "'{b}', '{}', {c}, 2");
    }

    #[test]
    fn only_numbers_booleans_and_hex_digits_go_unescaped() {
        for text in ["0", "-12.50", "1e-7", "true"] {
            assert_eq!(Sql::scalar(text).unwrap().as_str(), text);
        }
        for text in ["", "e", "1--2", "1 OR 1", "name"] {
            assert_eq!(Sql::scalar(text), None);
        }
        assert!(Hex::parse("00ff").is_some());
        assert!(Hex::parse("00'").is_none());
    }
}
