// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Numbered firmware objects, and the references between them.

use std::collections::VecDeque;

use super::refusal::{Code, Refusal};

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

struct Slot<T> {
    object: Option<T>,
    users: u32,
}

pub struct Table<T> {
    kind: &'static str,
    numbering: Numbering,
    slots: Vec<Slot<T>>,
    free: VecDeque<usize>,
}

impl<T> Table<T> {
    pub fn new(kind: &'static str, numbering: Numbering) -> Self {
        Self {
            kind,
            numbering,
            slots: Vec::new(),
            free: VecDeque::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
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

    fn slot(&mut self, number: u32) -> Option<&mut Slot<T>> {
        let index = self.index(number)?;
        self.slots.get_mut(index)
    }

    /// Adds an object, unless `limit` are alive.
    pub fn insert(&mut self, limit: usize, make: impl FnOnce(u32) -> T) -> Result<u32, Refusal> {
        let can_grow = self.number(self.slots.len()) <= self.numbering.last;
        if self.len() >= limit || (!can_grow && self.free.is_empty()) {
            return Err(Refusal::benign(
                Code::Limit,
                format!("no {} is left", self.kind),
            ));
        }
        if can_grow && self.free.len() <= self.numbering.resting {
            self.free.push_front(self.slots.len());
            self.slots.push(Slot {
                object: None,
                users: 0,
            });
        }
        let index = self.free.pop_front().expect("a slot is free");
        let number = self.number(index);
        self.slots[index].object = Some(make(number));
        Ok(number)
    }

    /// Removes an object that nothing refers to.
    pub fn remove(&mut self, number: u32) -> Result<T, Refusal> {
        self.find(number)?;
        let index = self.index(number).expect("just found");
        let slot = &mut self.slots[index];
        if slot.users > 0 {
            let reason = format!("{} {number:#x} still has {} users", self.kind, slot.users);
            return Err(Refusal::new(Code::ResourceState, reason));
        }
        self.free.push_back(index);
        Ok(slot.object.take().expect("just found"))
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.slots.get(self.index(number)?)?.object.as_ref()
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.slot(number)?.object.as_mut()
    }

    /// Looks up an object that a command names.
    pub fn find(&mut self, number: u32) -> Result<&mut T, Refusal> {
        let kind = self.kind;
        self.get_mut(number)
            .ok_or_else(|| Refusal::new(Code::Resource, format!("there is no {kind} {number:#x}")))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((self.number(index), slot.object.as_ref()?)))
    }

    /// Counts a reference to an object that exists.
    pub fn hold(&mut self, number: u32) {
        self.slot(number).expect("held objects exist").users += 1;
    }

    pub fn release(&mut self, number: u32) {
        self.slot(number).expect("held objects exist").users -= 1;
    }

    /// Takes an object out while it is worked on, until [`Table::put_back`].
    pub fn take_out(&mut self, number: u32) -> Option<T> {
        self.slot(number)?.object.take()
    }

    pub fn put_back(&mut self, number: u32, object: T) {
        self.slot(number).expect("it was taken from here").object = Some(object);
    }
}
