use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::select;
use sqlx::postgres::PgConnectOptions;

use super::*;
use crate::config::values::Secret;
use crate::testing::seeded;

fn parse_under(text: &str, variables: &[(&str, &str)]) -> Result<DatabaseUrl, String> {
    let find = |wanted: &str| variables.iter().find(|(name, _)| *name == wanted);
    DatabaseUrl::parse(text, &|name| find(name).map(|(_, value)| value.to_string()))
}

#[track_caller]
fn parse(text: &str) -> DatabaseUrl {
    parse_under(text, &[]).unwrap_or_else(|why| panic!("{text}: {why}"))
}

fn hosts(text: &str) -> String {
    let describe = |host: &Host| {
        let place = host.socket.as_deref().or(host.name.as_deref()).unwrap_or_default();
        format!("{place} {}", host.port.unwrap_or_default())
    };
    parse(text).server.hosts.iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn hosts_are_found_wherever_tools_put_them() {
    for (text, expected) in [
        ("postgresql:///db?host=/var/run/postgresql", "/var/run/postgresql 0"),
        ("postgresql+psycopg://u:p@/db?host=/cloudsql/a:b:1", "/cloudsql/a:b:1 0"),
        ("postgres://%2Ftmp:6432/db", "/tmp 6432"),
        ("postgres://u@h1:5432,[::1]:5433,h3/db", "h1 5432, [::1] 5433, h3 0"),
        ("postgres:///db?host=h1,h2&port=1,2", "h1 1, h2 2"),
        ("postgres:///db?host=h1,::1&port=7", "h1 7, ::1 7"),
        ("postgresql+psycopg2://u@/db?host=h1:1&host=h2:2", "h1 1, h2 2"),
        ("jdbc:postgresql://h/db?user=u&password=p", "h 0"),
        ("mysql+pymysql://u@/db?unix_socket=/run/my.sock&charset=utf8mb4", "/run/my.sock 0"),
        ("mysql2://u@localhost/db?socket=(/run/my.sock)&pool=5", "/run/my.sock 0"),
    ] {
        assert_eq!(hosts(text), expected, "{text}");
    }
}

#[test]
fn tls_is_as_strict_as_any_option_asks() {
    use TlsMode::*;
    for (text, expected) in [
        ("postgres://h/db", Preferred),
        ("postgres://h/db?sslmode=require&channel_binding=prefer", Required),
        ("postgres://h/db?sslmode=require&sslrootcert=ca.pem", VerifyAuthority),
        ("postgres://h/db?sslmode=disable&sslrootcert=ca.pem", Disabled),
        ("postgres://h/db?sslrootcert=system", VerifyIdentity),
        ("postgres://h/db?sslaccept=strict&sslmode=require", VerifyIdentity),
        ("postgres://h/db?sslcert=ca.pem", VerifyAuthority),
        ("postgres://h/db?sslcert=me.pem&sslkey=me.key", Preferred),
        ("jdbc:postgresql://h/db?ssl=true", VerifyIdentity),
        ("jdbc:postgresql://h/db?ssl=true&sslmode=require", Required),
        ("postgresql+asyncpg://h/db?ssl=require", Required),
        ("mysql://h/db?ssl-mode=REQUIRED", Required),
        ("mysql://h/db?sslaccept=strict", VerifyIdentity),
        ("mysql://h/db?sslaccept=accept_invalid_certs&sslcert=ca.pem", Required),
        (r#"mysql://h/db?ssl={"rejectUnauthorized":true}"#, VerifyIdentity),
        (r#"mysql://h/db?ssl={"rejectUnauthorized":false}"#, Required),
        ("jdbc:mysql://h/db?sslMode=VERIFY_CA", VerifyAuthority),
        ("jdbc:mysql://h/db?useSSL=false&serverTimezone=UTC", Disabled),
    ] {
        assert_eq!(parse(text).server.tls.mode, expected, "{text}");
    }
}

#[test]
fn variables_fill_in_what_the_url_leaves_out() {
    let mode = |text, variables| parse_under(text, variables).map(|url| url.server.tls.mode);
    let strict = &[("PGSSLMODE", "verify-full")][..];
    assert_eq!(mode("postgres://h?sslrootcert=ca.pem", strict), Ok(TlsMode::VerifyIdentity));
    assert_eq!(mode("postgres://h?sslmode=disable", strict), Ok(TlsMode::Disabled));
    assert_eq!(mode("mysql://h", strict), Ok(TlsMode::Preferred));
    assert!(mode("postgres://h", &[("PGSSLMODE", "requir")]).unwrap_err().contains("PGSSLMODE"));
}

#[test]
fn what_cannot_be_honoured_is_refused_with_advice_and_no_value() {
    for (text, expected) in [
        ("postgres://h/db?sslmdoe=hunter2", "\"sslmdoe\"; did you mean sslmode?"),
        ("postgres://h/db?sslmode=hunter2", "sslmode must be disable"),
        ("postgres://h/db?channel_binding=require", "write sslmode=verify-full"),
        ("postgres://h/db?sslpassword=hunter2", "sslpassword can't be honoured"),
        ("postgres://h/db?sslmode=disable&sslaccept=strict", "keep one"),
        ("postgres://h/db?sslmode=prefer&sslrootcert=hunter2", "prove nothing"),
        ("postgres://h/db?schema=a&options=-csearch_path%3Db", "keep one"),
        ("postgres://h/db?schema=", "must name a schema"),
        ("postgres://a,b,c/db?port=1,2", "one for each host"),
        ("postgres://h/db?password=a&hunter2", "percent-encode"),
        ("postgres://u:1?hunter2=x@h/db", "percent-encode"),
        ("mysql://h/db?schema=hunter2", "mysql://HOST/NAME"),
        ("mysql://h/db?init_command=hunter2", "init_command"),
        (r#"mysql://h/db?ssl={"ca":"hunter2"}"#, "sslrootcert=FILE"),
        ("mysql+srv://h/db", "begin with mysql://"),
        ("sqlite://a.db?key=hunter2", "\"key\""),
        ("sqlite://a.db?immutable=1", "immutable"),
        ("file:a?mode=memory", "on disk"),
    ] {
        let refusal = parse_under(text, &[]).unwrap_err();
        assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{text}: {refusal}");
    }
}

#[test]
fn sqlite_paths_mean_what_their_tools_mean() {
    for (text, expected) in [
        ("sqlite://data/a%3Fb.db?mode=rwc", "data/a?b.db"),
        ("sqlite:///srv/a.db", "/srv/a.db"),
        ("sqlite:a.db", "a.db"),
        ("sqlite+aiosqlite:///a.db", "a.db"),
        ("sqlite+pysqlite:////srv/a.db", "/srv/a.db"),
        ("sqlite3:db/a.sqlite3?pool=5&timeout=5000", "db/a.sqlite3"),
        ("file:./dev.db?connection_limit=1", "./dev.db"),
        ("file://localhost/srv/a.db", "/srv/a.db"),
        ("jdbc:sqlite:/srv/a.db", "/srv/a.db"),
    ] {
        assert_eq!(parse(text).file(), PathBuf::from(expected), "{text}");
        assert_eq!(parse(text).to_string(), text);
    }
}

#[test]
fn place_follows_the_schema_and_not_the_login() {
    let place = |rest: &str| parse(&format!("postgres://{rest}")).place();
    let tenant = place("u:p@h/db?schema=tenant");
    assert_eq!(tenant, place("h/db?currentSchema=tenant&user=v&sslmode=require"));
    assert_eq!(tenant, place("h/db?options=-c%20search_path%3Dtenant"));
    for other in ["h/db", "h/db?schema=Tenant", "h/db2?schema=tenant", "h2/db?schema=tenant"] {
        assert_ne!(tenant, place(other));
    }
}

#[test]
fn session_options_hold_all_that_reaches_the_session() {
    let options = |query: &str, variables| {
        parse_under(&format!("postgres://u:p@h/db?{query}"), variables).unwrap().session_options()
    };
    assert_eq!(options("sslmode=require&connection_limit=3", &[]), "");
    assert_eq!(options("options=-c++a.b%3D1", &[]), options("options[a.b]=1", &[]));
    assert_eq!(options("options[a.b]=1", &[]), options("", &[("PGOPTIONS", "-c a.b=1")]));
    assert_eq!(
        options("schema=t&options=endpoint%3Dep-1", &[("PGAPPNAME", "shop")]),
        r#"options=["endpoint=ep-1"] schema="t" application_name="shop""#
    );
}

/// The text that released snapshots are keyed by.
fn released_display(text: &str) -> String {
    let mut url = url::Url::parse(text).unwrap();
    _ = url.set_password(None);
    let place = ["host", "port", "dbname", "user", "socket"];
    let kept: Vec<_> =
        url.query_pairs().into_owned().filter(|(name, _)| place.contains(&name.as_str())).collect();
    url.set_query(None);
    if !kept.is_empty() {
        url.query_pairs_mut().extend_pairs(kept);
    }
    url.into()
}

/// URLs that the driver's own parser takes and honours in full.
fn driver_url() -> impl Strategy<Value = String> {
    let options = select(vec![
        "sslmode=verify-full",
        "ssl-mode=REQUIRE",
        "port=6432",
        "dbname=o+ther",
        "user=v%40w",
        "password=hunter2",
        "application_name=a",
        "options=-c%20a.b%3Dhunter2",
        "options[c.d]=e%20f",
        "statement-cache-capacity=0",
    ]);
    (
        select(vec!["postgres", "PostgreSQL"]),
        select(vec!["", "u@", "ü%2F:hunter2@", "u@x:hunter2@%3A@", ":hunter2@", "u:@"]),
        select(vec!["h", "Db.Example:05432", "[0::1]:1", "10.0.0.1:", "%2Ftmp"]),
        select(vec!["", "/", "/shop", "/a%20b c", "//x/../y"]),
        select(vec!["", "host=other&", "host=/run/pg&", "hostaddr=10.0.0.2&"]),
        prop::collection::vec(options, 0..4),
    )
        .prop_map(|(scheme, login, host, path, place, options)| {
            format!("{scheme}://{login}{host}{path}?{place}{}", options.join("&"))
        })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_url_means_what_it_does_to_the_driver_and_shows_as_released(text in driver_url()) {
        let url = parse(&text);
        prop_assert_eq!(url.to_string(), released_display(&text));
        let printed = format!("{url} {url:?} {}", url.place());
        prop_assert!(!printed.contains("hunter2"));

        let driver: PgConnectOptions = text.parse().unwrap();
        let server = url.server();
        let host = &server.hosts[0];
        prop_assert_eq!(host.socket.as_ref().map(PathBuf::from), driver.get_socket().cloned());
        prop_assert!(host.name.as_ref().is_none_or(|name| name == driver.get_host()));
        prop_assert!(host.port.is_none_or(|port| port == driver.get_port()));
        prop_assert!(server.user.as_ref().is_none_or(|user| user == driver.get_username()));
        // The driver also reads this process's variables.
        if std::env::vars().all(|(name, _)| !name.starts_with("PG")) {
            let options = server.session.options();
            prop_assert_eq!(options.as_ref().map(Secret::expose), driver.get_options());
            prop_assert_eq!(server.database.as_deref(), driver.get_database());
            prop_assert_eq!(host.port.unwrap_or(5432), driver.get_port());
        }
    }

    #[test]
    fn an_option_that_nobody_knows_is_refused_by_name(
        start in select(vec!["postgres://h/db?", "mysql://u:p@h/db?ssl-mode=required&", "file:a?"]),
        name in "zz[a-z_]{1,10}",
    ) {
        let refusal = parse_under(&format!("{start}{name}=hunter2"), &[]).unwrap_err();
        prop_assert!(refusal.contains(&name) && !refusal.contains("hunter2"));
    }

    #[test]
    fn no_raw_character_in_a_password_brings_it_into_view(
        scheme in select(vec!["postgres", "jdbc:mysql"]),
        before in r"[1a/?#&=,:%@\[\]é ]{0,5}",
        after in r"[1a/?#&=,:%@\[\]é ]{0,5}",
    ) {
        let printed = match parse_under(&format!("{scheme}://u:{before}hunter2{after}@h/db"), &[]) {
            Ok(url) => format!("{url} {url:?}"),
            Err(refusal) => refusal,
        };
        prop_assert!(!printed.contains("hunter2"), "{}", printed);
    }
}
