//! Guesses from their names which tables and columns hold secrets.
//!
//! A name is compared as words, so `sessionToken`, `SESSION_TOKEN` and `session-token` are alike.
//! The lists below are words with spaces between them.

use heck::ToSnakeCase;

use crate::db::{Column, Relation};

/// A column with one of these in its name holds a secret, however the words are run together.
const SECRET_PARTS: &str = "password passwd passphrase passcode passhash secret token credential \
    apikey privatekey privkey accesskey authkey signingkey encryptionkey masterkey licensekey \
    activationkey resetkey keyhash hashedkey keydigest sessionkey sessiondata sessdata \
    recoverycode backupcode resetcode authcode authorizationcode verificationcode \
    confirmationcode codeverifier securitystamp otpseed otpkey mfaseed";
/// These are too short to look for inside other words.
const SECRET_WORDS: &str = "pw pwd pass salt otp totp jwt cvv cvc";
/// These only look like one of the above.
const INNOCENT_PARTS: &str = "secretar secretion tokeniz tokenis";
/// A name that ends in one of these is a fact about a secret, and not the secret.
const FACT_ENDINGS: &str = "count at type name limit length expires expiry required enabled used \
    usage price symbol rate";

/// A table whose name ends in one of these words holds secrets, whatever its columns are.
const SECRET_TABLE_WORDS: &str = "password secret credential otp nonce jwk passkey authenticator";
/// The same, for names of several words.
const SECRET_TABLE_ENDINGS: &str = "djangosession springsession springsessionattribute \
    authtoken accesstoken refreshtoken idtoken apitoken resettoken verificationtoken usertoken \
    socialtoken apikey accesskey privatekey signingkey encryptionkey dataprotectionkey \
    passwordreset passwordhistory persistentlogin persistedgrant accessgrant recoverycode \
    backupcode authcode authorizationcode totpdevice usersocialauth authorizedclient";
/// These also name ordinary things, such as a conference's sessions, so the columns decide.
const DOUBTFUL_TABLE_WORDS: &str = "session token key grant verification authorization";
/// Words in the columns of a login's session, and not of a conference's.
const LOGIN_WORDS: &str = "expire expires expiry expiration expired ip agent sess sid revoked";
/// The columns that frameworks keep a session's contents in.
const CONTENT_NAMES: &str = "data payload";
/// Supabase's schemas for logins and keys.
const SECRET_SCHEMAS: &str = "auth vault pgsodium";
/// Plain words that, in a table of secrets, mean the secret or the contents that it guards.
const CONTENT_WORDS: &str =
    "key data payload value code hash digest sess sid series bytes nonce seed signature jti";

/// Why the whole table should stay out, if it should. `has_schemas` is false where a table's
/// schema is the name of its database.
pub fn table_reason(relation: &Relation, has_schemas: bool) -> Option<&'static str> {
    if has_schemas && is_listed(SECRET_SCHEMAS, &relation.name.schema) {
        return Some("its schema looks like one for logins or keys");
    }
    if holds_secrets(relation) {
        return Some("it looks like a table of sessions, tokens, credentials or keys");
    }
    let key = relation.unique.first().filter(|key| key.primary);
    let is_in_key = |column: &&Column| key.is_some_and(|key| key.columns.contains(&column.name));
    let key_is_secret = relation.columns.iter().filter(is_in_key).any(is_secret_anywhere);
    key_is_secret.then_some("its key looks like a secret")
}

pub fn is_secret(column: &Column, relation: &Relation) -> bool {
    is_secret_anywhere(column) || (holds_secrets(relation) && is_secret_among_secrets(column))
}

fn holds_secrets(relation: &Relation) -> bool {
    let table = words(&relation.name.table);
    let last = table.last().map_or("", |word| singular(word));
    let joined = table.concat();
    let has_secret_ending =
        SECRET_TABLE_ENDINGS.split(' ').any(|ending| singular(&joined).ends_with(ending));
    if has_secret_ending || is_listed(SECRET_TABLE_WORDS, last) {
        return true;
    }
    let has_column = |names: &str| {
        relation.columns.iter().any(|column| is_listed(names, &words(&column.name).concat()))
    };
    if last == "account" {
        // These are NextAuth's links to a provider. An application's own accounts are ordinary.
        return has_column("accesstoken") && has_column("refreshtoken");
    }
    let is_of_a_login =
        |column: &Column| is_secret_anywhere(column) || has_word(column, LOGIN_WORDS);
    let is_only_contents = has_column(CONTENT_NAMES) && !has_column("title name");
    let has_bare_secret = last != "session" && has_column("key digest hash");
    is_listed(DOUBTFUL_TABLE_WORDS, last)
        && (relation.columns.iter().any(is_of_a_login) || is_only_contents || has_bare_secret)
}

fn is_secret_anywhere(column: &Column) -> bool {
    let words = words(&column.name);
    let last = words.last().map_or("", String::as_str);
    if is_listed(FACT_ENDINGS, last) || is_flag_or_time(column) {
        return false;
    }
    // A number such as `total_tokens` or `token_id` counts tokens or points at one.
    if is_number(column) && (last == "id" || words.iter().any(|word| word == "tokens")) {
        return false;
    }
    let joined =
        INNOCENT_PARTS.split(' ').fold(words.concat(), |name, part| name.replace(part, " "));
    SECRET_PARTS.split(' ').any(|part| joined.contains(part)) || is_listed(SECRET_WORDS, last)
}

fn is_secret_among_secrets(column: &Column) -> bool {
    if is_flag_or_time(column) {
        return false;
    }
    let name = words(&column.name).concat();
    // An id that is not a number is often the very text of the cookie.
    let is_cookie = is_listed("id sessionid", &name) && !is_number(column);
    is_cookie || has_word(column, CONTENT_WORDS)
}

fn is_flag_or_time(column: &Column) -> bool {
    has_type(column, "bool boolean date datetime timestamp")
}

fn is_number(column: &Column) -> bool {
    has_type(column, "int integer tinyint smallint mediumint bigint numeric decimal")
}

/// Goes by the first word of the type's name, since a name is all that SQLite's columns have.
fn has_type(column: &Column, types: &str) -> bool {
    let name = column.type_name.to_lowercase();
    is_listed(types, name.split([' ', '(']).next().unwrap_or_default())
}

fn has_word(column: &Column, list: &str) -> bool {
    words(&column.name).iter().any(|word| is_listed(list, word))
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn words(name: &str) -> Vec<String> {
    name.to_snake_case().split('_').map(String::from).collect()
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').unwrap_or(word)
}
