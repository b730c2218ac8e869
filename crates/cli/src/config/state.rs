//! The `[store]` table, and the folder that the gate's state is in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use countersign_engine::store::Storage;
use countersign_gate::settings::Mistake;
use countersign_server::Keys;
use countersign_store::Sqlite;
use countersign_trust::MasterKey;
use serde::Deserialize;

use super::secret::{Secret, Vault};
use crate::failure::{Failure, Result};
use crate::logins::make_private_folder;

const FOLDER: &str = "countersign-state";
const DATABASE: &str = "countersign.db";
const KEY_FILE: &str = "master.key";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreTable {
    url: Option<toml::Value>,
    key: Option<Secret>,
}

pub struct State {
    folder: PathBuf,
    key: Option<MasterKey>,
}

/// A store whose signing keys have been read, which proves that the master key is its own.
pub struct Opened {
    pub storage: Storage,
    pub keys: Arc<Keys>,
}

impl Opened {
    async fn new(storage: Storage) -> Result<Self> {
        let keys = Keys::load(storage.clone()).await.map_err(Failure::other)?;
        Ok(Self { storage, keys: Arc::new(keys) })
    }
}

impl StoreTable {
    pub fn resolve(&self, vault: &mut Vault) -> Result<State, Mistake> {
        if self.url.is_some() {
            return Err(Mistake::new(
                &["store", "url"],
                "this release keeps its state in SQLite only",
                "remove `url`",
            ));
        }
        let key = self.key.as_ref().map(|key| {
            let text = vault.secret(key, &["store", "key"])?;
            text.parse().map_err(|error| {
                Mistake::new(&["store", "key"], "this is not a master key", format!("{error}"))
            })
        });
        Ok(State { folder: vault.folder.join(FOLDER), key: key.transpose()? })
    }
}

impl State {
    /// SQLite, with its master key beside it.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, key: None }
    }

    pub async fn exists(&self) -> Result<bool> {
        self.folder.join(DATABASE).try_exists().map_err(|error| {
            Failure::other(format!("cannot look into {}: {error}", self.folder.display()))
        })
    }

    /// The master key's file, unless the config gives the key.
    pub fn key_file(&self) -> Option<PathBuf> {
        self.key.is_none().then(|| self.folder.join(KEY_FILE))
    }

    /// Opens the store as its one server, and makes it if there is none.
    pub async fn open(&self) -> Result<Opened> {
        make_private_folder(&self.folder)?;
        let store = Sqlite::open_with_key(self.folder.join(DATABASE), self.key()?);
        Opened::new(store.map_err(Failure::other)?.into()).await
    }

    /// Opens a store that exists, whether or not its server is running.
    pub async fn visit(&self) -> Result<Opened> {
        let path = self.folder.join(DATABASE);
        if !path.exists() {
            return Err(Failure::other(format!("there is no store at {}", path.display()))
                .hint("`countersign serve` makes it"));
        }
        if self.key.is_none() && !self.folder.join(KEY_FILE).exists() {
            return Err(Failure::other(format!(
                "there is no {KEY_FILE} beside {}",
                path.display()
            ))
            .hint("put it back, or name the key as [store] key"));
        }
        Opened::new(countersign_store::visit_sqlite(&path, self.key()?).map_err(Failure::other)?)
            .await
    }

    /// As `visit`, but where there is no store yet, it makes an empty one in `scratch`.
    pub async fn visit_or_open_in(&self, scratch: &Path) -> Result<Opened> {
        if self.exists().await? {
            self.visit().await
        } else {
            Self::in_folder(scratch.into()).open().await
        }
    }

    fn key(&self) -> Result<MasterKey> {
        self.key.clone().map_or_else(
            || MasterKey::load_or_create(self.folder.join(KEY_FILE)).map_err(Failure::other),
            Ok,
        )
    }
}
