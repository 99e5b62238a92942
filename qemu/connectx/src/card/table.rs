// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Numbered firmware objects, and the references between them.

use std::collections::VecDeque;

use super::cmd::{CmdError, CmdStatus};

/// How a table numbers its objects: `first`, then every `step`.
#[derive(Clone, Copy)]
pub struct Numbering {
    pub first: u32,
    pub step: u32,
    /// No number is above this.
    pub last: u32,
    /// How many freed numbers wait before the oldest is used again.
    pub resting: usize,
}

struct Entry<T> {
    object: Option<T>,
    users: u32,
}

pub struct Table<T> {
    kind: &'static str,
    numbering: Numbering,
    entries: Vec<Entry<T>>,
    free: VecDeque<usize>,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str, numbering: Numbering) -> Self {
        Self {
            kind,
            numbering,
            entries: Vec::new(),
            free: VecDeque::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// The kind of object and how many are alive.
    pub fn census(&self) -> (&'static str, usize) {
        (self.kind, self.len())
    }

    fn number(&self, index: usize) -> u32 {
        self.numbering.first + index as u32 * self.numbering.step
    }

    fn index(&self, number: u32) -> Option<usize> {
        let Numbering { first, step, .. } = self.numbering;
        let distance = number.checked_sub(first)?;
        (distance % step == 0).then_some((distance / step) as usize)
    }

    fn entry(&mut self, number: u32) -> Option<&mut Entry<T>> {
        let index = self.index(number)?;
        self.entries.get_mut(index)
    }

    /// Adds an object, unless `limit` are alive.
    pub fn insert(&mut self, limit: usize, make: impl FnOnce(u32) -> T) -> Result<u32, CmdError> {
        let can_grow = self.number(self.entries.len()) <= self.numbering.last;
        if self.len() >= limit || (!can_grow && self.free.is_empty()) {
            return Err(CmdError::benign(
                CmdStatus::LimErr,
                format!("no {} is left", self.kind),
            ));
        }
        if can_grow && self.free.len() <= self.numbering.resting {
            self.free.push_front(self.entries.len());
            self.entries.push(Entry {
                object: None,
                users: 0,
            });
        }
        let index = self.free.pop_front().expect("a slot is free");
        let number = self.number(index);
        self.entries[index].object = Some(make(number));
        Ok(number)
    }

    /// Makes an empty table number its objects from the first again.
    pub fn start_afresh(&mut self) {
        if self.len() == 0 {
            *self = Self::new(self.kind, self.numbering);
        }
    }

    /// Checks that an object exists, and that nothing refers to it.
    pub fn check_unused(&mut self, number: u32) -> Result<(), CmdError> {
        self.find(number)?;
        match self.entry(number).expect("just found").users {
            0 => Ok(()),
            users => {
                let reason = format!("{} {number:#x} still has {users} users", self.kind);
                Err(CmdError::new(CmdStatus::BadResState, reason))
            }
        }
    }

    /// Removes an object that nothing refers to.
    pub fn remove(&mut self, number: u32) -> Result<T, CmdError> {
        self.check_unused(number)?;
        let index = self.index(number).expect("just found");
        self.free.push_back(index);
        Ok(self.entries[index].object.take().expect("just found"))
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.entries.get(self.index(number)?)?.object.as_ref()
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.entry(number)?.object.as_mut()
    }

    /// Looks up an object that a command names.
    pub fn find(&mut self, number: u32) -> Result<&mut T, CmdError> {
        let kind = self.kind;
        self.get_mut(number).ok_or_else(|| {
            CmdError::new(CmdStatus::BadRes, format!("there is no {kind} {number:#x}"))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(index, entry)| Some((self.number(index), entry.object.as_ref()?)))
    }

    /// Counts a reference to an object that exists.
    pub fn hold(&mut self, number: u32) {
        self.entry(number).expect("held objects exist").users += 1;
    }

    pub fn release(&mut self, number: u32) {
        self.entry(number).expect("held objects exist").users -= 1;
    }

    /// Takes an object out while it is worked on, until [`Table::put_back`].
    pub fn take_out(&mut self, number: u32) -> Option<T> {
        self.entry(number)?.object.take()
    }

    pub fn put_back(&mut self, number: u32, object: T) {
        self.entry(number).expect("it was taken from here").object = Some(object);
    }
}
