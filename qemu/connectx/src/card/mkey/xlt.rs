// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The translation entries of an MKey: its MTT, its KLMs or its KSMs.

use std::collections::BTreeMap;

const WORDS_PER_CHUNK: usize = 512;
/// Fills the gaps of a chunk. No entry that a card could use has this value.
const UNWRITTEN: u64 = u64::MAX;

enum Chunk {
    Words(Vec<u64>),
    /// Most of an MKey for on-demand paging is like this.
    Zeros,
}

/// One word for each MTT entry, or two for each KLM or KSM. An MKey can have room for billions and
/// a UMR can write anywhere among them, so only the chunks that have been written take host memory.
#[derive(Default)]
pub struct Xlt(BTreeMap<usize, Chunk>);

impl Xlt {
    pub fn write(&mut self, mut start: usize, words: impl IntoIterator<Item = u64>) {
        let mut words = words.into_iter().peekable();
        while words.peek().is_some() {
            let (key, at) = (start / WORDS_PER_CHUNK, start % WORDS_PER_CHUNK);
            let new: Vec<u64> = words.by_ref().take(WORDS_PER_CHUNK - at).collect();
            let mut chunk = match self.0.remove(&key) {
                Some(Chunk::Words(chunk)) => chunk,
                Some(Chunk::Zeros) => vec![0; WORDS_PER_CHUNK],
                None => Vec::new(),
            };
            chunk.resize(chunk.len().max(at + new.len()), UNWRITTEN);
            chunk[at..][..new.len()].copy_from_slice(&new);
            let is_zeros = chunk == [0; WORDS_PER_CHUNK];
            self.0.insert(
                key,
                if is_zeros {
                    Chunk::Zeros
                } else {
                    Chunk::Words(chunk)
                },
            );
            start += new.len();
        }
    }

    /// `None` if the word has never been written.
    pub fn word(&self, index: usize) -> Option<u64> {
        match self.0.get(&(index / WORDS_PER_CHUNK))? {
            Chunk::Words(chunk) => chunk
                .get(index % WORDS_PER_CHUNK)
                .copied()
                .filter(|&word| word != UNWRITTEN),
            Chunk::Zeros => Some(0),
        }
    }
}

#[test]
fn only_what_is_written_takes_memory() {
    let (mut xlt, start) = (Xlt::default(), (1 << 32) - 2);
    xlt.write(start, [1, 2, 3, 4]);
    xlt.write(start + 1, [9]);
    let words = [0, 1, 2, 3, 4].map(|step| xlt.word(start + step));
    assert_eq!(words, [Some(1), Some(9), Some(3), Some(4), None]);
    assert_eq!(xlt.word(0), None);
    assert_eq!(xlt.word(start - 1), None);
    assert_eq!(xlt.0.len(), 2);
}

#[test]
fn zeros_take_no_room_and_can_be_overwritten() {
    let mut xlt = Xlt::default();
    xlt.write(0, vec![0; 3 * WORDS_PER_CHUNK]);
    assert!(xlt.0.values().all(|chunk| matches!(chunk, Chunk::Zeros)));
    xlt.write(600, [7]);
    assert_eq!(
        [0, 599, 600, 601].map(|at| xlt.word(at)),
        [0, 0, 7, 0].map(Some)
    );
}
