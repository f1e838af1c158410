use super::*;

/// The effect in a few words, with `shop` as the current database.
fn described(sql: &[u8], charset: Charset) -> String {
    match effect(sql, charset, "shop") {
        Effect::Tables(names) => names.iter().map(Name::to_string).collect::<Vec<_>>().join(" "),
        Effect::Database(name) => format!("all of {name}"),
        Effect::Write(Some(name)) => format!("writes {name}"),
        Effect::Write(None) => "writes".into(),
        Effect::Xa(_) => "xa".into(),
        other => format!("{other:?}").to_lowercase(),
    }
}

#[track_caller]
fn assert_effects(cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        assert_eq!(described(sql.as_bytes(), Charset::Utf8), *expected, "{sql}");
    }
}

#[test]
fn a_definition_concerns_only_the_tables_that_it_changes() {
    assert_effects(&[
        ("TRUNCATE reports.goods", "reports.goods"),
        ("truncate table tables", "shop.tables"),
        ("alter table goods add index (a), add unique (b)", "shop.goods"),
        ("alter table goods add index (a, b) partition by key (a)", "shop.goods"),
        ("alter table goods comment = 'gone' engine = blackhole", "shop.goods"),
        ("/**/ truncate table `odd``-é` /* goods */", "shop.odd`-é"),
        ("truncate /*!40000goods*/", "shop.goods"),
        ("truncate /* 99999 other. */ \"goods\"", "shop.goods"),
        ("CREATE TABLE t2 LIKE goods", "shop.t2"),
        ("create or replace table t (n int comment 'select it\\'s')", "shop.t"),
        ("create table t (n int) partition by list (n) (partition p values in (1))", "shop.t"),
        ("/* migration 7 */ -- why\n alter table goods add x int references t (id)", "shop.goods"),
        ("alter table t rename column a to goods", "shop.t"),
        ("alter table a.t add n int, rename to goods", "a.t a.goods shop.goods"),
        ("alter table t exchange partition p with table shop.goods", "shop.t shop.goods"),
        ("/*!50100 rename table t to a.o */", "shop.t shop.to a.o"),
        ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`, a . b", "shop.t a.b"),
        ("create unique index i using btree on goods (name)", "shop.goods"),
        ("drop index `on` on a.t", "a.t"),
        (
            "CREATE ALGORITHM=MERGE DEFINER=`a`@`%` SQL SECURITY DEFINER VIEW v AS select 1",
            "shop.v",
        ),
        ("CREATE DEFINER=`view`@`%` trigger t after insert on goods for each row do 1", ""),
        ("drop database if exists shop", "all of shop"),
        ("create or replace database shop", "all of shop"),
        ("create user goods", "all of mysql"),
        ("SET PASSWORD FOR 'a'@'%'='*7B9E'", "all of mysql"),
    ]);
    assert!(
        described(b"create table m (n int) union (goods)", Charset::Utf8).contains("shop.goods")
    );
}

#[test]
fn some_statements_change_no_row() {
    assert_effects(&[
        ("begin", "harmless"),
        ("COMMIT", "commit"),
        ("XA COMMIT X'78',X'',1", "xa"),
        ("analyze table goods", "harmless"),
        ("/*!40000 alter table goods disable keys */", "harmless"),
        ("create index i on goods (name)", "harmless"),
        ("alter table goods add index i (a, b(9)), add key (c), lock = none", "harmless"),
        ("alter table goods comment 'for sale'", "harmless"),
        ("create database if not exists shop", "harmless"),
    ]);
}

#[test]
fn a_write_is_held_to_its_table_only_if_it_is_plain() {
    assert_effects(&[
        ("REPLACE INTO `ops`.`beat` (id, ts) VALUES (1, NOW(6))", "writes ops.beat"),
        (
            "insert beat(id) values (1) on duplicate key update n = values(n) + (1)",
            "writes shop.beat",
        ),
        ("UPDATE ops.beat SET ts='f(x)' WHERE id IN (1)", "writes ops.beat"),
        ("delete from ops.beat", "writes ops.beat"),
        ("update beat set n = restock()", "writes"),
        ("update beat set n = shop.now()", "writes"),
        ("update beat set n = now ()", "writes"),
        ("update beat set n = `now`()", "writes"),
        ("update beat, goods set name = 1", "writes"),
        ("delete goods from beat join goods", "writes"),
        ("delete from beat, goods using beat join goods", "writes"),
        ("insert into beat select * from v", "writes"),
        ("update beat set a = 'x\\', b = restock(), c = '' -- '", "writes"),
        ("select restock()", "writes"),
    ]);
}

#[test]
fn a_statement_in_doubt_may_change_anything() {
    for sql in [
        "set statement lock_wait_timeout = 1 for rename table t to o",
        "analyze update goods set x = 1",
        "create table t select restock()",
        "create table t as values (restock())",
        "begin not atomic truncate t; end",
        "drop tablespace old",
        "truncate .goods",
        "truncate /*M!100100 other. */ goods",
        "truncate [my goods]",
        "truncate /* 99999 /* a */ other. */ goods",
        "",
    ] {
        assert_eq!(described(sql.as_bytes(), Charset::Utf8), "unknown", "{sql}");
    }
    assert_eq!(described(b"truncate\xa0goods", Charset::SingleByte), "unknown");
    assert_eq!(described(b"alter table t force, comment '\xe9'", Charset::SingleByte), "shop.t");
    assert_eq!(
        described(b"alter table t comment '\x95\\', rename goods -- '", Charset::Other),
        "unknown"
    );
}
