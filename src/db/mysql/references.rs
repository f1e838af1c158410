//! A table's foreign keys, from its `CREATE TABLE` statement. The catalog's own views of them are
//! empty for a user who may only read.

use std::sync::LazyLock;

use regex::Regex;

use crate::db::{ForeignKey, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub key: ForeignKey,
    /// `None` where the rows that refer to the parent are left as they are.
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cascade,
    SetNull,
    SetDefault,
}

const ACTIONS: [(&str, Action); 3] =
    [("CASCADE", Action::Cascade), ("SET NULL", Action::SetNull), ("SET", Action::SetDefault)];

/// A comment that reads like a foreign key is taken for one. That can only cost the table its feed, while
/// to skip comments wrongly would hide a real key.
pub fn references(definition: &str, schema: &str) -> Vec<Reference> {
    const QUOTED: &str = "`(?:[^`]|``)+`";
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(QUOTED).expect("valid"));
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let list = format!(r"\(((?:{QUOTED}(?:, ?)?)+)\)");
        Regex::new(&format!(r"{list} REFERENCES ((?:{QUOTED}\.)?{QUOTED}) {list}(.*)"))
            .expect("valid")
    });
    let names = |list: &str| -> Vec<String> {
        NAME.find_iter(list).map(|name| crate::db::unquote(name.as_str())).collect()
    };
    let reference = |key: regex::Captures<'_>| {
        let action = |event: &str| {
            let is_given = |(words, _): &(&str, _)| key[4].contains(&format!("ON {event} {words}"));
            ACTIONS.into_iter().find(is_given).map(|(_, action)| action)
        };
        let mut parent = names(&key[2]);
        let parent = Name { table: parent.pop()?, schema: parent.pop().unwrap_or(schema.into()) };
        Some(Reference {
            key: ForeignKey { columns: names(&key[1]), parent, parent_columns: names(&key[3]) },
            on_delete: action("DELETE"),
            on_update: action("UPDATE"),
        })
    };
    KEY.captures_iter(definition).filter_map(reference).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_foreign_key_is_read_with_its_actions() {
        let definition = "CREATE TABLE `line` (
  CONSTRAINT `a` FOREIGN KEY (`x`) REFERENCES `plain` (`id`) ON DELETE NO ACTION,
  CONSTRAINT `b` FOREIGN KEY (`x`, `y`) REFERENCES `other`.`o``dd` (`id`, `n`) ON UPDATE CASCADE,
  CONSTRAINT `c's\nname` FOREIGN KEY (`x`) REFERENCES `order` (`id`) ON DELETE SET NULL
)";
        let line = |Reference { key, on_delete, on_update }: &Reference| {
            let ForeignKey { columns, parent, parent_columns } = key;
            format!("{columns:?} {parent} {parent_columns:?} {on_delete:?} {on_update:?}")
        };
        let expected = [
            r#"["x"] shop.plain ["id"] None None"#,
            r#"["x", "y"] other.o`dd ["id", "n"] None Some(Cascade)"#,
            r#"["x"] shop.order ["id"] Some(SetNull) None"#,
        ];
        assert_eq!(references(definition, "shop").iter().map(line).collect::<Vec<_>>(), expected);
    }
}
