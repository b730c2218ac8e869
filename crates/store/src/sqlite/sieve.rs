//! A Bloom filter over the keys of stored messages. Nearly every message is new, and this says so
//! with no read.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use countersign_engine::store::Fingerprint;
use rusqlite::Connection;

/// 2 MiB. One new message in 200 needs a read at a million stored, and one in two at ten million.
const WORDS: usize = 1 << 18;

pub(super) struct Sieve {
    words: Box<[AtomicU64]>,
}

impl Sieve {
    /// One that passes every key, for a visitor, which cannot know what the server writes.
    pub fn open() -> Self {
        Self { words: [AtomicU64::new(u64::MAX)].into() }
    }

    pub fn load(db: &Connection) -> rusqlite::Result<Self> {
        let sieve = Self { words: (0..WORDS).map(|_| AtomicU64::new(0)).collect() };
        db.prepare("SELECT key FROM messages")?
            .query_map([], |row| row.get(0))?
            .try_for_each(|key| key.map(|key| _ = sieve.add(&key)))?;
        Ok(sieve)
    }

    /// A key is a hash already, so its bytes choose a word and three bits of it.
    fn place(&self, key: &Fingerprint) -> (&AtomicU64, u64) {
        let word = u32::from_le_bytes([key[0], key[1], key[2], key[3]]) as usize % self.words.len();
        (&self.words[word], key[4..7].iter().fold(0, |bits, byte| bits | 1 << (byte % 64)))
    }

    /// Call this before the key is written. Says whether it may have been there already.
    pub fn add(&self, key: &Fingerprint) -> bool {
        let (word, bits) = self.place(key);
        word.fetch_or(bits, SeqCst) & bits == bits
    }

    pub fn may_hold(&self, key: &Fingerprint) -> bool {
        let (word, bits) = self.place(key);
        word.load(SeqCst) & bits == bits
    }
}
