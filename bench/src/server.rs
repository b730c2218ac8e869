//! A server under test: a fresh process on core 0, with an empty folder on the build's own disk.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use countersign_campaign::free_port;
use tempfile::TempDir;

use crate::error::Result;

pub struct Server {
    pub address: String,
    process: Child,
    pub folder: TempDir,
}

pub fn folder() -> Result<TempDir> {
    Ok(TempDir::new_in(std::path::absolute("target")?)?)
}

/// A line of `/proc/PID/status` in KiB: `VmRSS` for memory now, `VmHWM` for its peak.
pub fn kibibytes(process: &Child, name: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let line = status.lines().find(|line| line.starts_with(name));
    Ok(line.and_then(|line| line.split_whitespace().nth(1)).ok_or("no such line")?.parse()?)
}

/// The path of a file that `real-parts/install` or `bench/run` has put in `.real-parts`.
pub fn part(path: &str) -> Result<String> {
    let path = std::path::absolute(Path::new(".real-parts").join(path))?;
    match path.to_str().filter(|_| path.exists()) {
        Some(path) => Ok(path.into()),
        None => Err(format!("{} is missing; run real-parts/install", path.display()).into()),
    }
}

impl Server {
    /// Starts a program that chooses its own address and prints its URL, on these cores.
    pub fn printing(cores: &str, command: &[&str]) -> Result<Self> {
        let mut process = Command::new("taskset")
            .args(["-c", cores])
            .args(command)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut url = String::new();
        BufReader::new(process.stdout.as_mut().ok_or("it has no output")?).read_line(&mut url)?;
        let address = url.trim().trim_start_matches("http://").into();
        Ok(Self { address, process, folder: folder()? })
    }

    /// Starts one of the benchmark's programs, with a free address as its first argument.
    pub async fn start(program: &str, arguments: &[&str]) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port());
        let program = std::env::current_exe()?.with_file_name(program);
        let arguments = [&[&*address], arguments].concat();
        Self::run(&program, &arguments, address.clone(), folder()?).await
    }

    pub async fn ours() -> Result<Self> {
        Self::start("echo", &["tasks.db"]).await
    }

    pub async fn run(
        program: &Path,
        arguments: &[&str],
        address: String,
        folder: TempDir,
    ) -> Result<Self> {
        let process = Command::new("taskset")
            .args(["-c", "0"])
            .arg(program)
            .args(arguments)
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut server = Self { address, process, folder };
        while tokio::net::TcpStream::connect(&server.address).await.is_err() {
            if let Some(status) = server.process.try_wait()? {
                return Err(format!("{} ended with {status}", program.display()).into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(server)
    }

    /// Kills it, and keeps its folder.
    pub fn kill(&mut self) -> Result {
        Ok(self.process.kill().and_then(|()| self.process.wait()).map(drop)?)
    }

    pub fn kibibytes(&self, name: &str) -> Result<f64> {
        kibibytes(&self.process, name)
    }

    /// The processor time of all its threads, from the kernel's ticks of 10 ms.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<std::result::Result<f64, _>>()? / 100.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
