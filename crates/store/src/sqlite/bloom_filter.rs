//! A Bloom filter over the keys of stored messages. Nearly every message is new, and the filter
//! shows that without a read.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use countersign_engine::store::Fingerprint;

/// 2 MiB. False positives are one in 200 at a million keys, and one in two at ten million.
const WORDS: usize = 1 << 18;

pub(super) struct BloomFilter {
    words: Box<[AtomicU64]>,
}

impl BloomFilter {
    pub fn empty() -> Self {
        Self { words: (0..WORDS).map(|_| AtomicU64::new(0)).collect() }
    }

    /// A filter that may contain any key.
    pub fn full() -> Self {
        Self { words: [AtomicU64::new(u64::MAX)].into() }
    }

    /// Adds a key, and returns whether it may have been there already.
    pub fn insert(&self, key: &Fingerprint) -> bool {
        let (word, bits) = self.locate(key);
        word.fetch_or(bits, SeqCst) & bits == bits
    }

    pub fn may_contain(&self, key: &Fingerprint) -> bool {
        let (word, bits) = self.locate(key);
        word.load(SeqCst) & bits == bits
    }

    /// A key's word, and its three bits in that word. A key is a hash already, so its own bytes
    /// choose them.
    fn locate(&self, key: &Fingerprint) -> (&AtomicU64, u64) {
        let word = u32::from_le_bytes([key[0], key[1], key[2], key[3]]) as usize % self.words.len();
        (&self.words[word], key[4..7].iter().fold(0, |bits, byte| bits | 1 << (byte % 64)))
    }
}
