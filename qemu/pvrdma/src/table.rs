// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Numbered objects.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};

/// Gives out numbers in turn, so that a stale one rarely names a new object.
pub(crate) struct Table<T> {
    objects: BTreeMap<u32, T>,
    numbers: Range<u32>,
    next: u32,
}

impl<T> Table<T> {
    pub(crate) fn new(numbers: Range<u32>) -> Self {
        Self {
            objects: BTreeMap::new(),
            next: numbers.start,
            numbers,
        }
    }

    /// Returns the object's number, unless all are taken.
    pub(crate) fn add(&mut self, object: T) -> Option<u32> {
        let mut candidates = (self.next..self.numbers.end).chain(self.numbers.start..self.next);
        let number = candidates.find(|number| !self.objects.contains_key(number))?;
        self.objects.insert(number, object);
        self.next = number + 1;
        Some(number)
    }
}

impl<T> Deref for Table<T> {
    type Target = BTreeMap<u32, T>;

    fn deref(&self) -> &Self::Target {
        &self.objects
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.objects
    }
}
