//! The sections that say who may read what: `[clients.…]`.

use std::sync::Arc;

use super::parse::RATE;
use super::section::Section;
use super::served::Served;
use super::settings::ClientSettings;
use super::values::Secret;

/// `common` are the tokens that may read everything.
pub(super) fn clients(
    root: &mut Section<'_>,
    served: &Served,
    common: &[Secret],
) -> Vec<Arc<ClientSettings>> {
    let known: Vec<_> = served.tables.keys().chain(served.documents.keys()).collect();
    let mut taken = common.to_vec();
    let mut client = |(name, mut section): (String, Section<'_>)| {
        section.require("token", ", or token_file");
        let tokens = section.tokens();
        if tokens.iter().any(|token| taken.contains(token)) {
            section.complain("token", "is also another client's, or the sidecar's own");
        }
        taken.extend(tokens.iter().cloned());
        let listed = section.names("tables");
        let served_name = |name: &String| {
            let place = crate::db::find_name(known.iter().copied(), name);
            if place.is_none() {
                let problem = "is not among the tables, lists and documents in the settings";
                section.complain("tables", format_args!("{name} {problem}"));
            }
            Some(known[place?].clone())
        };
        let names = listed.map(|listed| listed.iter().filter_map(served_name).collect());
        let max_queries_per_second = section.number("max_queries_per_second", RATE);
        Arc::new(ClientSettings { name, tokens, names, max_queries_per_second })
    };
    root.section("clients").named_sections().into_iter().map(&mut client).collect()
}
