//! One release: a process that serves HTTP.

use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;

use axum::Router;
use http::StatusCode;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

/// Serves until stdin closes, so that a release cannot outlive its platform, however that ends.
///
/// Every response's body is `image`: the image's name, then any variables. If that ends in
/// `-broken`, the release starts normally and then answers every request with 500.
pub async fn serve(image: String) -> io::Result<()> {
    let status =
        if image.ends_with("-broken") { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(async move || (status, image))).into_future(),
    );
    tokio::task::spawn_blocking(|| io::stdin().read_to_end(&mut Vec::new())).await?.map(drop)
}

pub(crate) struct Process {
    pub url: String,
    child: Child,
}

impl Process {
    /// Returns once the release is listening.
    pub async fn start(program: &Path, image: &str) -> io::Result<Self> {
        let mut command = Command::new(program);
        command
            .args(["sandbox-release", "--", image])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let url = BufReader::new(stdout).lines().next_line().await?;
        Ok(Self {
            url: url.ok_or_else(|| io::Error::other("the release exited before it was ready"))?,
            child,
        })
    }

    pub async fn stop(mut self) {
        let _ = self.child.kill().await;
    }
}
