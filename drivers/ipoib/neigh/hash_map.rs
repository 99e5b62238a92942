// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A hash map that grows without sleeping.

use crate::protocol::wire::Destination;
use kernel::{alloc::flags::__GFP_NOWARN, prelude::*};

type Chain<V> = Option<KBox<Node<V>>>;

struct Node<V> {
    key: Destination,
    hash: u32,
    next: Chain<V>,
    value: V,
}

/// Values by destination. The caller gives each key's hash, which it needs for itself too.
pub(super) struct HashMap<V> {
    /// A power of two of them, or none.
    chains: KVec<Chain<V>>,
    length: usize,
}

impl<V> Default for HashMap<V> {
    fn default() -> Self {
        Self {
            chains: KVec::new(),
            length: 0,
        }
    }
}

impl<V> HashMap<V> {
    #[inline]
    fn chain(&mut self, hash: u32) -> Option<&mut Chain<V>> {
        let index = hash as usize & self.chains.len().checked_sub(1)?;
        self.chains.get_mut(index)
    }

    /// The link that has `key`, or else the end of its chain.
    #[inline]
    fn find(&mut self, key: &Destination, hash: u32) -> Option<&mut Chain<V>> {
        let mut link = self.chain(hash)?;
        while link.as_ref().is_some_and(|node| node.key != *key) {
            link = &mut link.as_mut()?.next;
        }
        Some(link)
    }

    #[inline]
    pub(super) fn get(&mut self, key: &Destination, hash: u32) -> Option<&mut V> {
        Some(&mut self.find(key, hash)?.as_mut()?.value)
    }

    /// Adds a value for a key that has none.
    pub(super) fn insert(&mut self, key: &Destination, hash: u32, value: V) -> Option<&mut V> {
        if self.length >= self.chains.len() {
            self.grow();
        }
        let node = Node {
            key: *key,
            hash,
            next: None,
            value,
        };
        self.link(KBox::new(node, GFP_ATOMIC | __GFP_NOWARN).ok()?)?;
        self.length += 1;
        self.get(key, hash)
    }

    fn link(&mut self, mut node: KBox<Node<V>>) -> Option<()> {
        let chain = self.chain(node.hash)?;
        node.next = chain.take();
        *chain = Some(node);
        Some(())
    }

    /// Without memory the chains only get longer.
    fn grow(&mut self) {
        let count = (2 * self.chains.len()).max(2);
        let Ok(mut chains) = KVec::with_capacity(count, GFP_ATOMIC | __GFP_NOWARN) else {
            return;
        };
        for _ in 0..count {
            // The room is reserved.
            let _ = chains.push_within_capacity(None);
        }
        for mut chain in core::mem::replace(&mut self.chains, chains) {
            while let Some(node) = unlink(&mut chain) {
                self.link(node);
            }
        }
    }

    pub(super) fn remove(&mut self, key: &Destination, hash: u32) -> Option<V> {
        let node = unlink(self.find(key, hash)?)?;
        self.length -= 1;
        Some(KBox::into_inner(node).value)
    }

    /// Calls `visit` for each value until it gives something.
    pub(super) fn find_map<R>(
        &mut self,
        mut visit: impl FnMut(&Destination, &mut V) -> Option<R>,
    ) -> Option<R> {
        for mut link in &mut self.chains {
            while let Some(node) = link {
                let node = &mut **node;
                if let found @ Some(_) = visit(&node.key, &mut node.value) {
                    return found;
                }
                link = &mut node.next;
            }
        }
        None
    }

    pub(super) fn for_each(&mut self, mut visit: impl FnMut(&mut V)) {
        self.find_map(|_, value| {
            visit(value);
            None::<()>
        });
    }

    /// Gives every value to `take`.
    pub(super) fn drain(&mut self, mut take: impl FnMut(V)) {
        self.length = 0;
        for mut chain in core::mem::take(&mut self.chains) {
            while let Some(node) = unlink(&mut chain) {
                take(KBox::into_inner(node).value);
            }
        }
    }
}

fn unlink<V>(link: &mut Chain<V>) -> Chain<V> {
    let mut node = link.take()?;
    *link = node.next.take();
    Some(node)
}

impl<V> Drop for HashMap<V> {
    /// Dropping a chain as a whole would recurse.
    fn drop(&mut self) {
        self.drain(drop);
    }
}
