//! Changes as a subscriber gets them: by relation and column, with the feed's positions.

use seawall::feed::{BatchEnd, Datum, Event};

use crate::prelude::*;

fn text(value: &str) -> Datum {
    Datum::Text(value.into())
}

every_feed!(
    async fn a_subscriber_gets_each_change_once_with_every_served_key(engine: Engine) {
        let db = Database::start(engine).await;
        db.run(
            "create table goods (id integer primary key, code integer not null unique, name text)",
        )
        .await;
        let rig =
            Rig::start(&db, "[tables.goods]\n[tables.by_code]\nsource = 'goods'\nkey = ['code']")
                .await;
        rig.assert_current("goods/7", None).await;
        let mut batches = rig.sidecar().subscribe();

        let mut sides = Vec::new();
        for statement in ["insert into goods values (7, 70, 'new')", "delete from goods"] {
            db.run(statement).await;
            let batch = batches.recv().await.unwrap();
            let BatchEnd::At(Some(end)) = &batch.end else { panic!("{batch:?}") };
            assert_ne!(batch.from.as_ref(), Some(end));
            for change in &batch.changes {
                assert_eq!(change.relation.table, "goods");
                if let Event::Row { columns, old, new, .. } = &change.event {
                    let value = |side: &Option<Vec<Datum>>, name: &str| {
                        let place = columns.iter().position(|column| column == name).unwrap();
                        side.as_ref().map(|values| values[place].clone())
                    };
                    sides.push([
                        value(old, "id"),
                        value(old, "code"),
                        value(new, "id"),
                        value(new, "code"),
                    ]);
                }
            }
        }
        let inserted = [None, None, Some(text("7")), Some(text("70"))];
        // Of an old row, logical decoding gives the primary key alone.
        let old_code = if db.is_logical { Datum::Unknown } else { text("70") };
        let deleted = [Some(text("7")), Some(old_code), None, None];
        assert_eq!(sides, [inserted, deleted]);
    }
);
