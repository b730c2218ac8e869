//! [`SearchStore`] in memory. An entry whose source is gone has an empty `source`.

use async_trait::async_trait;
use countersign_engine::store::{SearchEntry, SearchHit, SearchQuery, SearchStore, StoreError};

use super::MemoryStore;

#[async_trait]
impl SearchStore for MemoryStore {
    async fn indexed_through(&self) -> Result<u64, StoreError> {
        self.read("a read of the index", |tables| tables.indexed_through).await
    }

    async fn index(&self, entries: Vec<SearchEntry>, through: u64) -> Result<(), StoreError> {
        let added = self.write("an addition to the index", move |_, tables| {
            for mut entry in entries {
                if !tables.records.contains_key(&entry.source) {
                    entry.source.clear();
                }
                tables.search.entry(entry.key).or_insert(entry);
            }
            tables.indexed_through = tables.indexed_through.max(through);
        });
        added.await
    }

    async fn search(&self, query: SearchQuery) -> Result<Vec<SearchHit>, StoreError> {
        let read = self.read("a search", move |tables| {
            let hit = |entry: &SearchEntry| {
                let is_whole = !entry.source.is_empty();
                let has = |term| {
                    entry.terms.contains(term) || is_whole && entry.erasable_terms.contains(term)
                };
                let matches = query.keys.contains(&entry.key)
                    && query.all.iter().all(has)
                    && (query.any.is_empty() || query.any.iter().any(has))
                    && !query.without.iter().any(has);
                matches.then(|| SearchHit {
                    key: entry.key,
                    text: entry.text.clone(),
                    erasable_text: is_whole.then(|| entry.erasable_text.clone()),
                })
            };
            tables.search.values().rev().filter_map(hit).take(query.limit).collect()
        });
        read.await
    }
}
