// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Compares the BlueFlame copy of a WQE, which follows its doorbell, with the SQ.
//!
//! Only a copy that comes whole and in order is judged. Threads may share a register without a
//! lock, as UCX's do: a CPU combines its writes, but an emulated one sends them piece by piece.

const DOORBELL: usize = 8;

#[derive(Default)]
pub struct BlueFlameCopy {
    /// What the SQ held when the doorbell rang. Empty if the copy cannot be judged.
    expected: Vec<u8>,
    length: usize,
    received: usize,
    difference: Option<usize>,
}

impl BlueFlameCopy {
    /// Takes a doorbell, whose copy would have `length` bytes.
    pub fn start(&mut self, mut expected: Vec<u8>, length: usize) {
        let interrupts_another = DOORBELL < self.received && self.received < self.length;
        if interrupts_another {
            expected.clear();
        }
        *self = Self {
            expected,
            length,
            received: DOORBELL,
            difference: None,
        };
    }

    /// Returns the offset of the first difference, once the copy is whole.
    pub fn write(&mut self, at: usize, word: u32) -> Option<usize> {
        if at != self.received {
            self.expected.clear();
            self.difference = None;
            return None;
        }
        self.received += size_of::<u32>();
        let ring = self.expected.get(at..self.received);
        if ring.is_some_and(|ring| ring != word.to_be_bytes()) {
            self.difference.get_or_insert(at);
        }
        self.difference.filter(|_| self.received == self.length)
    }
}
