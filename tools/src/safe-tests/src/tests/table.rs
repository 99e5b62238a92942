// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A table is a map, whose removal waits for those who use the value.

use super::for_all;
use crate::{prelude::*, table::Table};
use proptest::{collection::vec, prelude::*};
use std::{
    collections::BTreeMap,
    sync::{
        atomic::{AtomicBool, Ordering::SeqCst},
        Arc, Barrier,
    },
    thread,
};

fn table<T>() -> Table<T> {
    PinInit::build(Table::new())
}

#[test]
fn a_table_behaves_like_a_map_and_drops_each_value_once() {
    let key = prop_oneof![0..6u32, u32::MAX - 1..=u32::MAX];
    for_all(vec((key, any::<bool>()), 0..40), |steps| {
        let (table, mut map, token) = (table(), BTreeMap::new(), Arc::new(()));
        for (value, (key, is_insert)) in steps.into_iter().enumerate() {
            assert_eq!(
                table.with(key, |entry: &(usize, _)| entry.0),
                map.get(&key).copied()
            );
            if is_insert {
                let expected = map.get(&key).map_or(Ok(()), |_| Err(EBUSY));
                assert_eq!(table.insert(key, (value, token.clone())), expected);
                map.entry(key).or_insert(value);
            } else {
                assert_eq!(table.remove(key).map(|entry| entry.0), map.remove(&key));
            }
            let mut listed = Vec::new();
            table.for_each(|key, entry| listed.push((key, entry.0)));
            assert_eq!(listed, Vec::from_iter(map.clone()));
            assert_eq!(Arc::strong_count(&token), 1 + map.len());
        }
        drop(table);
        assert_eq!(Arc::strong_count(&token), 1);
    });
}

#[test]
fn removal_hides_a_value_at_once_and_waits_for_its_user() {
    for _ in 0..100 {
        let (table, in_use, is_removed) = (table(), Barrier::new(2), AtomicBool::new(false));
        table.insert(7, "value").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                in_use.wait();
                assert_eq!(table.remove(7), Some("value"));
                is_removed.store(true, SeqCst);
            });
            table.with(7, |_| {
                in_use.wait();
                while table.with(7, |_| ()).is_some() {
                    thread::yield_now();
                }
                thread::yield_now();
                assert!(!is_removed.load(SeqCst));
            });
        });
        assert!(is_removed.load(SeqCst));
    }
}
