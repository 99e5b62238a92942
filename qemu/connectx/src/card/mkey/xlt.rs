// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The translation entries of an MKey: its MTT or its KLMs.

use std::collections::BTreeMap;

const WORDS_PER_CHUNK: usize = 512;

/// One word for each MTT entry, or two for each KLM. An MKey can have room for billions and a UMR
/// can write anywhere among them, so only the chunks that have been written take host memory.
#[derive(Default)]
pub struct Xlt(BTreeMap<usize, Vec<u64>>);

impl Xlt {
    pub fn write(&mut self, start: usize, words: impl IntoIterator<Item = u64>) {
        for (index, word) in (start..).zip(words) {
            let chunk = self.0.entry(index / WORDS_PER_CHUNK).or_default();
            let at = index % WORDS_PER_CHUNK;
            chunk.resize(chunk.len().max(at + 1), 0);
            chunk[at] = word;
        }
    }

    /// A word that has never been written reads as `None` or as zero.
    pub fn word(&self, index: usize) -> Option<u64> {
        let chunk = self.0.get(&(index / WORDS_PER_CHUNK))?;
        chunk.get(index % WORDS_PER_CHUNK).copied()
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
    assert!(xlt.0.values().map(Vec::len).sum::<usize>() <= 2 * WORDS_PER_CHUNK);
}
