//! What all the readers of a URL's options share.

/// Looks up a variable of the environment.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Whether an option's name was recognised.
#[derive(PartialEq, Eq)]
pub enum OptionName {
    Known,
    Unknown,
}

/// Puts a name or keyword in lower case with no `-` or `_`, since different tools write `sslmode`,
/// `ssl-mode` and `sslMode`.
pub fn folded(word: &str) -> String {
    word.replace(['-', '_'], "").to_ascii_lowercase()
}
