//! Loads the parts of documents, a level at a time, through the waiting path of rows.

use std::sync::Arc;

use futures_util::future::join_all;

use super::gathered::{Gathered, Held};
use super::wait::{Setback, Wait};
use crate::load::MAX_MISSES;
use crate::model::key::Key;
use crate::read::ids::KeysOf;
use crate::read::{Answer, Answers, Object, ReadOptions};

impl Wait<'_> {
    /// Waits for every part of the open documents, with one batch a table a level.
    pub async fn gather(&mut self) -> Result<(), Setback> {
        let Wait { reader, form, page, .. } = *self;
        let share = &reader.in_flight.answers;
        let tops = self.open_keys();
        self.gathered = None;
        let mut gathered = Gathered::new(form);
        loop {
            self.hold_room(gathered.bytes())?;
            let mut lacking = gathered.lacking(form, page, &tops, share)?;
            if lacking.iter().all(Vec::is_empty) {
                self.gathered = Some(gathered);
                return Ok(());
            }
            let is_linked = gathered.bytes() > 0;
            // The rest is asked for next, unless the documents are past their limit by then.
            lacking.iter_mut().for_each(|keys| keys.truncate(MAX_MISSES));
            let loads = lacking.iter().enumerate().filter(|(_, keys)| !keys.is_empty());
            let loads = loads.map(|(source, keys)| self.load(source, keys, is_linked));
            for loaded in join_all(loads).await {
                let (source, answers) = loaded?;
                gathered.fresh_until = gathered.fresh_until.min(answers.fresh_until());
                for (key, answer) in answers.by_key() {
                    gathered
                        .add(source, key.clone(), self.hold(source, key, answer), share)
                        .map_err(Setback::Short)?;
                }
            }
        }
    }

    /// Reads parts as any batch of rows is read.
    async fn load(
        &self,
        source: usize,
        keys: &[Key],
        is_linked: bool,
    ) -> Result<(usize, Answers), Setback> {
        let table = &self.form.tables[source];
        let ids = KeysOf { format: &table.shape.key, keys };
        let Answers { options, arrived, .. } = *self.answers;
        let options = ReadOptions { partial: false, is_linked, ..options };
        let settled =
            self.reader.settle(table.name(), &ids, options, None, arrived, self.deadline).await;
        // The name may have stood for another table by the time that it was looked up.
        let is_same = |answers: &Answers| {
            answers.listing.table.as_ref().is_ok_and(|it| Arc::ptr_eq(it, table))
        };
        match settled {
            Ok(mut answers) if is_same(&answers) => {
                answers.count();
                Ok((source, answers))
            }
            Err(error) if self.reader.catalog.owner_of(&table.cache).is_some() => {
                Err(Setback::Failed(error))
            }
            _ => Err(Setback::Retired),
        }
    }

    fn hold(&self, source: usize, key: &Key, answer: Answer<'_>) -> Held {
        let table = &self.form.tables[source];
        let may_be_stale = self.answers.options.takes_stale() && !table.is_bypassed();
        match answer {
            Answer::Found(outcome, Object::Row { bytes, length, .. }) => {
                Held::Entry(outcome, bytes[..length].into())
            }
            Answer::Found(_, Object::Json(_)) => Held::Fallback,
            Answer::Absent(outcome) => Held::Absent(outcome),
            Answer::Failed(failure)
                if may_be_stale
                    && !failure.is_about_the_row()
                    && table.cache.view().was_lately_absent(key) =>
            {
                Held::LatelyAbsent(failure.clone())
            }
            Answer::Failed(failure) => Held::Failed(failure.clone()),
        }
    }
}
