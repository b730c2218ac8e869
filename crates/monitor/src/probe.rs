//! One measurement of a service: an HTTP health check, or a PromQL expression.

use std::time::Duration;

use countersign_protocol::{Timestamp, json};
use countersign_trust::http::{describe, read_body};
use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4 << 20;

pub struct Probe {
    http: reqwest::Client,
    url: Url,
    query: Option<Query>,
}

#[derive(Serialize)]
struct Query {
    query: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    above: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    below: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    Failing,
    /// There is no data, which is neither an outage nor a recovery.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    pub at: Timestamp,
    pub verdict: Health,
    /// The expression's value, or the check's HTTP status.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub value: Value,
    /// Why there is no value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Probe {
    /// An HTTP health check. The service is failing if it gives an error status or no response.
    pub fn health(http: reqwest::Client, url: Url) -> Self {
        Self { http, url, query: None }
    }

    /// A PromQL check. The service is failing if any series of `query` is past a threshold.
    pub fn promql(
        http: reqwest::Client,
        mut prometheus: Url,
        query: String,
        above: Option<f64>,
        below: Option<f64>,
    ) -> Self {
        prometheus.set_path(&format!("{}/api/v1/query", prometheus.path().trim_end_matches('/')));
        Self { http, url: prometheus, query: Some(Query { query, above, below }) }
    }

    /// Describes the check, for evidence. The URL is left out, since it may hold a secret.
    pub(crate) fn describe(&self) -> Value {
        self.query.as_ref().map_or(json!({ "health": "HTTP status" }), json::to_value)
    }

    pub async fn sample(&self) -> Sample {
        let (measured, without_value) = match &self.query {
            None => (self.check().await, Health::Failing),
            Some(query) => (self.evaluate(query).await, Health::Unknown),
        };
        let at = Timestamp::now();
        match measured {
            Ok((value, fails)) => Sample {
                at,
                verdict: if fails { Health::Failing } else { Health::Healthy },
                value,
                problem: None,
            },
            Err(problem) => Sample {
                at,
                verdict: without_value,
                value: Value::Null,
                problem: Some(problem.chars().take(300).collect()),
            },
        }
    }

    fn get(&self) -> reqwest::RequestBuilder {
        self.http.get(self.url.clone()).timeout(TIMEOUT)
    }

    /// The HTTP status, and whether it is a failure. A redirect counts as healthy, as it does in
    /// Kubernetes' own probes.
    async fn check(&self) -> Result<(Value, bool), String> {
        let status = self.get().send().await.map_err(describe)?.status();
        Ok((status.as_u16().into(), !status.is_success() && !status.is_redirection()))
    }

    async fn evaluate(&self, query: &Query) -> Result<(Value, bool), String> {
        let response =
            self.get().query(&[("query", &query.query)]).send().await.map_err(describe)?;
        let status = response.status();
        let body = read_body(response, MAX_ANSWER_BYTES)
            .await
            .map_err(describe)?
            .map_err(|error| error.to_string())?;
        let answer = json::parse(&body, json::DEFAULT_MAX_DEPTH)
            .map_err(|_| format!("Prometheus answered {status}, with no JSON"))?;
        query.worst_series(&answer).map(|(value, fails)| (value.into(), fails))
    }
}

impl Query {
    /// The worst series' value, and whether it is past a threshold.
    fn worst_series(&self, answer: &Value) -> Result<(f64, bool), String> {
        let result = &answer["data"]["result"];
        let points: Vec<_> = match answer["data"]["resultType"].as_str() {
            Some("vector") => {
                result.as_array().into_iter().flatten().map(|series| &series["value"]).collect()
            }
            Some("scalar") => vec![result],
            Some(_) => return Err("the expression is not an instant vector or a scalar".into()),
            None => {
                return Err(format!(
                    "Prometheus refused the query: {}",
                    answer["error"].as_str().unwrap_or_default()
                ));
            }
        };
        // NaN counts as no data, since a ratio gives it when there is no traffic. Infinities are
        // clamped, since JSON has none.
        let values = points
            .iter()
            .filter_map(|point| point[1].as_str()?.parse::<f64>().ok())
            .filter(|value| !value.is_nan())
            .map(|value| value.clamp(f64::MIN, f64::MAX));
        let excess = |value: f64| {
            self.above
                .map(|threshold| value - threshold)
                .into_iter()
                .chain(self.below.map(|threshold| threshold - value))
                .fold(f64::MIN, f64::max)
        };
        let worst = values
            .max_by(|a, b| excess(*a).total_cmp(&excess(*b)))
            .ok_or("the expression has no data")?;
        Ok((worst, excess(worst) > 0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_series(
        above: Option<f64>,
        below: Option<f64>,
        values: &[&str],
    ) -> Option<(f64, bool)> {
        let series: Vec<_> = values.iter().map(|value| json!({ "value": [0, value] })).collect();
        Query { query: String::new(), above, below }
            .worst_series(&json!({ "data": { "resultType": "vector", "result": series } }))
            .ok()
    }

    #[test]
    fn the_worst_series_decides_and_missing_data_decides_nothing() {
        assert_eq!(worst_series(Some(0.1), None, &["0", "0.3", "NaN"]), Some((0.3, true)));
        assert_eq!(worst_series(Some(0.1), None, &["0.1"]), Some((0.1, false)));
        assert_eq!(worst_series(None, Some(1.0), &["1", "0"]), Some((0.0, true)));
        assert_eq!(worst_series(Some(2.0), None, &["+Inf"]), Some((f64::MAX, true)));
        assert_eq!(worst_series(None, Some(1.0), &["NaN"]), None);
        assert_eq!(worst_series(None, Some(1.0), &[]), None);
    }
}
