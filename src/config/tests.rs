use super::*;

const CLEAN: &str = "[database]\nurl = \"postgres://u:hunter2@db/shop?password=hunter2\"\n[cache]\npolicy = \"allkeys-lru\"\nmax_memory = \"64MiB\"\n[tables.goods]\nttl = \"2h\"\n";

fn problems(text: &str) -> String {
    Settings::from_toml(text).unwrap_err().to_string()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    // A table remembers its line, for messages, and blank lines rightly move that.
    let line = regex::Regex::new(r"settings:\d+").unwrap();
    let read = |text: &str| {
        line.replace_all(&format!("{:?}", Settings::from_toml(text).unwrap()), "").into_owned()
    };
    for saved in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "  \n\n"),
        CLEAN.replace("[cache]\npolicy = \"allkeys-lru\"", "[Cache]\nPOLICY = 'AllKeys-LRU'"),
        CLEAN.replace("2h", "2H").replace("64MiB", "64 mib"),
    ] {
        assert_eq!(read(&saved), read(CLEAN), "{saved:?}");
    }
}

#[test]
fn an_ambiguous_value_is_refused_by_name_and_line() {
    for (ttl, why) in
        [("\"5M\"", "minutes or months"), ("60", "with its unit"), ("\"60\"", "not a duration")]
    {
        let said = problems(&CLEAN.replace("\"2h\"", ttl));
        assert!(said.starts_with("settings:7: tables.goods.ttl: ") && said.contains(why), "{said}");
    }
    assert!(problems(&format!("{CLEAN}TTL = \"1h\"")).contains("is set twice"));
}

#[test]
fn no_message_quotes_a_secret() {
    assert!(!format!("{:?}", Settings::from_toml(CLEAN).unwrap()).contains("hunter2"));
    for text in [
        CLEAN.replace("hunter2\"\n", "hunter2\n"),
        CLEAN.replace("postgres:", "oracle:"),
        CLEAN.replace("u:hunter2@", "u:1/hunter2@"),
        CLEAN.replace("u:hunter2@", "u:1?hunter2@"),
        CLEAN.replace("u:hunter2@", "u:hunter2#@"),
        format!("token = [\"hunter2\"]\n{CLEAN}"),
        format!("token = \"hunter2 and more\"\n{CLEAN}"),
        format!("shared.url = \"hunter2\"\ndegrade.webhook = \"hunter2\"\n{CLEAN}"),
    ] {
        assert!(!problems(&text).contains("hunter2"), "{text}");
    }
}

#[test]
fn a_variable_takes_the_type_that_its_setting_needs() {
    let variables = [
        ("DATABASE_URL", "sqlite://x"),
        ("SEAWALL_TOKEN", "12345"),
        ("SEAWALL_DATABASE__MAX_CONNECTIONS", "3"),
        ("SEAWALL_TABLES__GOODS__COLUMNS", "id, name"),
        ("SEAWALL_ADMIN_SERVICE_HOST", "set-by-kubernetes"),
        ("SEAWALL_PORT", "tcp://set-by-kubernetes:80"),
    ];
    let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
    let settings =
        Sources { variables, tables: vec!["Goods".into()], ..Sources::default() }.load().unwrap();
    assert_eq!(settings.reads.tokens, [Secret::new("12345")]);
    assert_eq!(settings.database.max_connections, 3);
    assert_eq!(settings.tables["Goods"].columns, Some(vec!["id".into(), "name".into()]));
}

#[test]
fn a_variable_that_lacks_an_underscore_is_not_ignored() {
    let variables = vec![("SEAWALL_ADMIN_TOKEN".into(), "hunter2".into())];
    let said = Sources { variables, ..Sources::default() }.load().unwrap_err().to_string();
    assert_eq!(said, "SEAWALL_ADMIN_TOKEN: unknown variable; did you mean SEAWALL_ADMIN__TOKEN?");
}
