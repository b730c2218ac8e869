//! A PostgreSQL server of our own on loopback, from the programs that `pg_config` names.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::{Result, free_port, signal};

/// The user that PostgreSQL runs as if we are root, since it refuses to run as root.
const NOBODY: u32 = 65534;
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Postgres {
    pub port: u16,
    programs: PathBuf,
    folder: TempDir,
    server: Option<Child>,
}

fn output(command: &mut Command) -> Result<String> {
    let ran = command.output().map_err(|error| {
        format!("cannot run {:?}; is PostgreSQL installed? {error}", command.get_program())
    })?;
    if !ran.status.success() {
        return Err(String::from_utf8_lossy(&ran.stderr).into());
    }
    Ok(String::from_utf8(ran.stdout)?.trim().into())
}

impl Postgres {
    pub async fn start() -> Result<Self> {
        let programs = output(Command::new("pg_config").arg("--bindir"))?.into();
        let mut postgres =
            Self { port: free_port(), programs, folder: TempDir::new()?, server: None };
        chown(&postgres.folder, geteuid().is_root().then_some(NOBODY), None)?;
        output(postgres.command("initdb").args([
            "-D",
            "data",
            "-U",
            "postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]))?;
        postgres.resume().await?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    pub fn url_at(port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command
            .current_dir(&self.folder)
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", "postgres");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Writes a file of the data folder, such as a key or a setting for the next start.
    pub fn write(&self, name: &str, text: &str) -> Result {
        let path = self.folder.path().join("data").join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(chown(path, geteuid().is_root().then_some(NOBODY), None)?)
    }

    /// Runs a script, and returns its rows as text.
    pub fn sql(&self, script: &str) -> Result<String> {
        self.write("script.sql", script)?;
        output(self.command("psql").args([
            "--no-psqlrc",
            "-qAt",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "data/script.sql",
        ]))
    }

    pub fn dump(&self) -> Result<String> {
        let dump = output(self.command("pg_dump").args(["--no-owner", "--inserts"]))?;
        Ok(dump
            .lines()
            .filter(|line| !line.starts_with("--") && !line.starts_with('\\') && !line.is_empty())
            .map(|line| format!("{line}\n"))
            .collect())
    }

    /// Stops it with no checkpoint, so that the next start has to recover.
    pub fn crash(&mut self) -> Result {
        if let Some(mut server) = self.server.take() {
            signal(server.id(), Signal::QUIT)?;
            server.wait()?;
        }
        Ok(())
    }

    pub async fn resume(&mut self) -> Result {
        let log = self.folder.path().join("log");
        let arguments =
            ["-D", "data", "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories="];
        self.server =
            Some(self.command("postgres").args(arguments).stderr(File::create(&log)?).spawn()?);
        let began = Instant::now();
        while output(&mut self.command("pg_isready")).is_err() {
            if began.elapsed() > START_TIMEOUT {
                return Err(
                    format!("PostgreSQL did not start: {}", fs::read_to_string(log)?).into()
                );
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}
