//! HTTP health checks.

use std::time::Duration;

use serde::Serialize;

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct HealthCheck {
    http: reqwest::Client,
    url: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurement {
    pub checks: u32,
    pub failures: u32,
    /// The last check's HTTP status. Unset if it got no answer.
    pub last_status: Option<u16>,
}

impl HealthCheck {
    pub fn new(url: String) -> reqwest::Result<Self> {
        Ok(Self { http: countersign_trust::http::builder().timeout(TIMEOUT).build()?, url })
    }

    /// Makes `checks` requests, each after a pause of `interval`.
    pub async fn measure(&self, checks: u32, interval: Duration) -> Measurement {
        let mut measured = Measurement { checks, ..Measurement::default() };
        for _ in 0..checks {
            tokio::time::sleep(interval).await;
            let status =
                self.http.get(&self.url).send().await.ok().map(|response| response.status());
            measured.failures += u32::from(!status.is_some_and(|it| it.is_success()));
            measured.last_status = status.map(|it| it.as_u16());
        }
        measured
    }
}
