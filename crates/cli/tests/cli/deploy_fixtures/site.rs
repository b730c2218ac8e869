//! A gate on a stored fixture, with its platforms as they were when that was written.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use countersign_campaign::Postgres;
use parking_lot::Mutex;
use serde_json::json;

use super::bex::Bex;
use super::cluster::Cluster;
use super::relay;
use crate::support::{Gate, needing};

const SQLITE_FILE: &str = "countersign-state/countersign.db";

#[derive(Clone, Copy)]
pub enum Database {
    Sqlite,
    Postgres,
}

impl Database {
    pub fn fixture(self) -> PathBuf {
        fixture(match self {
            Self::Sqlite => "sqlite.db",
            Self::Postgres => "postgres.sql",
        })
    }
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn fixture(name: &str) -> PathBuf {
    fixtures().join("1/deploy").join(name)
}

pub struct Site {
    pub gate: Gate,
    pub cluster: Arc<Mutex<Cluster>>,
    pub bex: Arc<Mutex<Bex>>,
    postgres: Option<Postgres>,
}

impl Site {
    /// A site with no store, empty platforms, and a gate that has not been started.
    pub async fn blank(database: Database) -> Self {
        let postgres = match database {
            Database::Sqlite => None,
            Database::Postgres => Some(Postgres::start().await.unwrap()),
        };
        let url =
            postgres.as_ref().map(|server| format!("url = {:?}", server.url())).unwrap_or_default();
        let gate = Gate::configure(&(fs::read_to_string(fixture("tables.toml")).unwrap() + &url));
        fs::copy(fixture("relay.sh"), gate.path("relay.sh")).unwrap();
        fs::copy(fixtures().join("master.key"), gate.path("master.key")).unwrap();
        fs::create_dir(gate.path("countersign-state")).unwrap();
        gate.write("policy.cedar", &needing("sre"));
        let site = Self { gate, cluster: Arc::default(), bex: Arc::default(), postgres };
        relay::serve(&site.gate, "cluster", site.cluster.clone());
        relay::serve(&site.gate, "bex", site.bex.clone());
        site
    }

    /// Starts this build on a copy of the fixture, with `rules` added to the policy.
    pub async fn open(database: Database, rules: &str) -> Self {
        let mut site = Self::blank(database).await;
        match &site.postgres {
            Some(postgres) => {
                drop(postgres.sql(&fs::read_to_string(database.fixture()).unwrap()).unwrap())
            }
            None => drop(fs::copy(database.fixture(), site.gate.path(SQLITE_FILE)).unwrap()),
        }
        (*site.cluster.lock(), *site.bex.lock()) =
            serde_json::from_slice(&fs::read(fixture("platforms.json")).unwrap()).unwrap();
        site.gate.write("policy.cedar", &(needing("sre") + rules));
        site.gate.restart().await;
        site
    }

    /// Stops the gate, and keeps its store as the fixture.
    pub async fn save(mut self, database: Database) {
        self.gate.terminate().await.wait().await.unwrap();
        let store = match &self.postgres {
            Some(postgres) => postgres.dump().unwrap().into(),
            None => fs::read(self.gate.path(SQLITE_FILE)).unwrap(),
        };
        fs::write(database.fixture(), store).unwrap();
        let platforms = json!([*self.cluster.lock(), *self.bex.lock()]);
        fs::write(fixture("platforms.json"), format!("{platforms:#}\n")).unwrap();
    }

    /// Releases an image directly on the platform, without the gate.
    pub fn release(&self, platform: &str, name: &str, image: &str) {
        match platform {
            "bex" => self.bex.lock().release(name, image, None),
            _ => self.cluster.lock().release(name, image),
        }
    }

    pub fn live(&self, platform: &str, name: &str) -> String {
        match platform {
            "bex" => self.bex.lock().live(name).into(),
            _ => self.cluster.lock().live(name).into(),
        }
    }
}
