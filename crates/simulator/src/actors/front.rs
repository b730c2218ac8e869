//! The load balancer, through which each request reaches any one replica.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use countersign_protocol::Error;
use countersign_trust::Caller;
use http::request::Builder;
use http::{Request, StatusCode};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use crate::config::token;
use crate::dice::Kind;
use crate::fleet::Listening;
use crate::process::Process;
use crate::trace::About;
use crate::wire::{Wait, Wire};
use crate::world::World;

/// How long a client waits for an answer before it hangs up.
const PATIENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Front {
    pub wire: Wire,
    pub listening: Listening,
}

pub fn request_by(member: &str, path: &str) -> Builder {
    Request::post(path)
        .header("authorization", format!("Bearer {}", token(member)))
        .header("content-type", "application/json")
}

pub async fn authenticate(process: &Process, member: &str) -> Result<Caller, Error> {
    let request = request_by(member, "/").body(()).expect("the request is well formed");
    process.handle.authenticate(&request.into_parts().0).await
}

impl Front {
    pub fn world(&self) -> &Arc<World> {
        &self.wire.world
    }

    pub fn any_process(&self) -> Option<Arc<Process>> {
        let listening: Vec<_> = self.listening.lock().iter().flatten().cloned().collect();
        self.world().dice.lock().rng.choice(listening)
    }

    /// Runs `call` on a replica, again and again until that gives an answer.
    pub async fn insist<T, F>(
        &self,
        name: &'static str,
        about: About,
        call: impl Fn(Arc<Process>) -> F + Clone + Send + 'static,
    ) -> T
    where
        T: Send + 'static,
        F: Future<Output = Option<T>> + Send + 'static,
    {
        loop {
            let wait = Wait::new(Kind::Visit, name, about.clone());
            let (front, call, repeats) = (self.clone(), call.clone(), self.wire.repeats(&wait));
            let arrive = move || {
                let begin = || front.any_process().map(|at| at.runtime.spawn(call(at.clone())));
                repeats.then(begin);
                begin()
            };
            if let Some(Some(running)) = self.wire.carry(wait, arrive).await
                && let Ok(Ok(Some(answer))) =
                    timeout(PATIENCE, AbortOnDropHandle::new(running)).await
            {
                return answer;
            }
            sleep(PAUSE).await;
        }
    }

    /// Posts to the gate's REST binding, until the answer is one that a retry would not change.
    pub async fn post(
        &self,
        name: &'static str,
        about: About,
        member: &'static str,
        (path, body): (String, Value),
    ) -> (StatusCode, Value) {
        let body = body.to_string();
        let post = move |process: Arc<Process>| {
            let request = request_by(member, &path).body(Body::from(body.clone()));
            async move {
                let response = process.router.clone().oneshot(request.ok()?).await.ok()?;
                let status = Some(response.status()).filter(|status| !status.is_server_error())?;
                let body = to_bytes(response.into_body(), usize::MAX).await.ok()?;
                Some((status, serde_json::from_slice::<Value>(&body).ok()?))
            }
        };
        let (status, answer) = self.insist(name, about.clone(), post).await;
        self.world().note(about, format_args!("{name} is answered with {status}"));
        (status, answer)
    }
}
