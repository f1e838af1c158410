//! `seawall top`.

use reqwest::Method;

use super::client::Client;
use super::{misses, say, table};
use crate::serve::admin::top::{CountedKey, Top};

const SHOWN: usize = 20;

pub async fn run(client: Client, table: Option<String>, by_misses: bool) -> anyhow::Result<()> {
    let by = if by_misses { "misses" } else { "reads" };
    let pairs = table.as_deref().map(|table| ("table", table)).into_iter().chain([("by", by)]);
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let Top { keys } = client.call(Method::GET, &format!("/admin/top?{query}"), None).await?;
    misses::explain(&client.status().await?, table.as_deref())?;
    say("")?;
    if keys.is_empty() {
        return say(format_args!("There have been no {by} lately."));
    }
    // A key is a caller's text, and must not reach the terminal as its commands.
    let row = |CountedKey { table, key, count }| {
        vec![count.to_string(), table, key.escape_debug().to_string()]
    };
    say(table::render(&[by, "table", "key"], keys.into_iter().take(SHOWN).map(row)))
}
