//! The `[store]` table, and the folder that the state is in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::OpenStore;
use countersign_gate::settings::{ConfigError, Span};
use countersign_server::Keys;
use countersign_store::moving::left_behind;
use countersign_store::{Postgres, Sqlite, attach_postgres, attach_sqlite, check_postgres_url};
use countersign_trust::MasterKey;
use schemars::JsonSchema;
use serde::Deserialize;

use super::secret::{Secret, SecretReader, Setting};
use crate::failure::{Failure, Result};
use crate::files::make_private_folder;

const FOLDER: &str = "countersign-state";
const DATABASE: &str = "countersign.db";
const KEY_FILE: &str = "master.key";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StoreTable {
    url: Option<Setting>,
    key: Option<Secret>,
    lease: Option<Span>,
    retention: Option<Span>,
}

/// Where the store and its master key are.
#[derive(Default)]
pub struct StoreSettings {
    folder: PathBuf,
    key: Option<MasterKey>,
    /// PostgreSQL's URL. Without one, the store is a SQLite file in the folder.
    url: Option<String>,
    lease: Option<Duration>,
    pub retention: Option<Duration>,
}

/// A store whose signing keys have been read, which proves that the master key is its own.
pub struct StoreAndKeys {
    pub storage: OpenStore,
    pub keys: Arc<Keys>,
}

impl StoreAndKeys {
    async fn new(storage: OpenStore) -> Result<Self> {
        let keys = Keys::load(storage.clone()).await.map_err(Failure::other)?;
        Ok(Self { storage, keys: Arc::new(keys) })
    }
}

/// Where the SQLite store of the config in this folder is, even if that now names PostgreSQL.
pub fn sqlite_file_in(folder: &Path) -> PathBuf {
    folder.join(FOLDER).join(DATABASE)
}

impl StoreTable {
    pub fn resolve(&self, secrets: &mut SecretReader) -> Result<StoreSettings, ConfigError> {
        let url =
            self.url.as_ref().map(|url| secrets.setting(url, &["store", "url"])).transpose()?;
        if let Some(Err(error)) = url.as_deref().map(check_postgres_url) {
            return Err(ConfigError::new(
                &["store", "url"],
                error.to_string(),
                "write it as \"postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full\"",
            ));
        }
        if self.lease.is_some_and(|lease| url.is_none() || !(1..=3600).contains(&lease.0.as_secs()))
        {
            return Err(ConfigError::new(
                &["store", "lease"],
                "a lease is for replicas on PostgreSQL, and lasts from a second to an hour",
                "correct it, or remove it",
            ));
        }
        let key = self.key.as_ref().map(|key| {
            let text = secrets.secret(key, &["store", "key"])?;
            text.parse().map_err(|error| {
                ConfigError::new(&["store", "key"], "this is not a master key", format!("{error}"))
            })
        });
        let [lease, retention] = [self.lease, self.retention].map(|span| span.map(|span| span.0));
        Ok(StoreSettings {
            folder: secrets.folder.join(FOLDER),
            key: key.transpose()?,
            url,
            lease,
            retention,
        })
    }
}

impl StoreSettings {
    /// SQLite, with its master key beside it.
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    /// The SQLite file, unless the store is PostgreSQL.
    pub fn file(&self) -> Option<PathBuf> {
        self.url.is_none().then(|| self.folder.join(DATABASE))
    }

    /// What is wrong if the config names PostgreSQL, and a SQLite store has what that lacks.
    pub async fn left_behind(&self) -> Option<Failure> {
        let file = self.folder.join(DATABASE);
        let why = left_behind(&file, self.url.as_ref()?).await?;
        let problem = format!(
            "[store] url names PostgreSQL, but the SQLite store {} {why}, so its open requests, \
             its freezes and its audit trail are not in use",
            file.display()
        );
        Some(Failure::with_code("CONFIG", problem).hint(
            "stop the gate and run `countersign store move --to URL`; or if nothing in that file \
             is needed, put it elsewhere",
        ))
    }

    /// The master key's file, unless the config gives the key.
    pub fn key_file(&self) -> Option<PathBuf> {
        self.key.is_none().then(|| self.folder.join(KEY_FILE))
    }

    /// Opens the store for a server to run on, and makes it if there is none.
    pub async fn open(&self) -> Result<StoreAndKeys> {
        if self.url.is_none() || self.key.is_none() {
            make_private_folder(&self.folder)?;
        }
        let storage = match &self.url {
            Some(url) => {
                Postgres::connect(url, self.key()?).await.map(|postgres| match self.lease {
                    Some(lease) => OpenStore::new(postgres.lease(lease)),
                    None => OpenStore::new(postgres),
                })
            }
            None => {
                Sqlite::open_with_key(self.folder.join(DATABASE), self.key()?).map(OpenStore::new)
            }
        };
        StoreAndKeys::new(storage.map_err(Failure::other)?).await
    }

    /// Opens the store for an operator's command, whether or not its server is running. `None` if
    /// there is no store.
    pub async fn try_attach(&self) -> Result<Option<StoreAndKeys>> {
        let path = self.folder.join(DATABASE);
        let storage = match &self.url {
            Some(url) => {
                let Some(open) = attach_postgres(url).await.map_err(Failure::other)? else {
                    return Ok(None);
                };
                open(self.existing_key()?)
            }
            None if !path
                .try_exists()
                .map_err(|error| Failure::other(format!("{}: {error}", path.display())))? =>
            {
                return Ok(None);
            }
            None => attach_sqlite(&path, self.existing_key()?).map_err(Failure::other)?,
        };
        StoreAndKeys::new(storage).await.map(Some)
    }

    /// As `try_attach`, but a missing store is an error.
    pub async fn attach(&self) -> Result<StoreAndKeys> {
        let location =
            self.file().map_or("in that database".into(), |file| format!("at {}", file.display()));
        self.try_attach().await?.ok_or_else(|| {
            Failure::other(format!("there is no store {location}")).hint(
                "-c names the config of the gate that runs; its first `countersign serve` makes \
                 the store",
            )
        })
    }

    /// As `try_attach`, but where there is no store yet, it makes an empty one in `scratch`.
    pub async fn attach_or_open_in(&self, scratch: &Path) -> Result<StoreAndKeys> {
        match self.try_attach().await? {
            Some(opened) => Ok(opened),
            None => Self::in_folder(scratch.into()).open().await,
        }
    }

    fn existing_key(&self) -> Result<MasterKey> {
        match self.key_file().filter(|file| !file.exists()) {
            Some(file) => Err(Failure::other(format!(
                "there is no {KEY_FILE} in {}",
                file.parent().unwrap_or(&file).display()
            ))
            .hint("put it back, or name the key as [store] key")),
            None => self.key(),
        }
    }

    fn key(&self) -> Result<MasterKey> {
        match &self.key {
            Some(key) => Ok(key.clone()),
            None => MasterKey::load_or_create(self.folder.join(KEY_FILE)).map_err(Failure::other),
        }
    }
}
