//! Signing in with the tables that `docs/identity.md` gives, at a real `oidc-provider` that behaves
//! as each company's documentation says. The browser and the MCP server are stand-ins.

use std::collections::BTreeMap;
use std::process::Stdio;

use countersign_protocol::Task;
use countersign_trust::login::challenge_of;
use countersign_trust::oidc::unverified_claims;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use url::Url;

use super::{part, start};
use crate::support::{
    Browser, CommandOutput, Gate, PROGRAM, Tools, assert_completed, digest, documented_provider,
    http, needing, run,
};

const VERIFIER: &str = "a-verifier-that-is-at-least-forty-three-letters-long";

struct Company {
    name: &'static str,
    gate: Gate,
    issuer: String,
    client_id: String,
    _parts: (Child, Tools),
}

/// Follows redirects as a browser does, and signs in as `person` if the provider asks. It stops at
/// a page, or at a URL that begins with `until`.
async fn browse(url: &str, person: &str, until: &str) -> (Url, String, Browser) {
    let (mut url, mut cookies) = (Url::parse(url).unwrap(), BTreeMap::<String, String>::new());
    loop {
        let cookie = Vec::from_iter(cookies.values().cloned()).join("; ");
        if url.as_str().starts_with(until) {
            return (url, String::new(), Browser { cookie });
        } else if url.path().starts_with("/interaction/") {
            url.query_pairs_mut().append_pair("name", person);
        }
        let response = http().get(url.clone()).header("cookie", &cookie).send().await.unwrap();
        for set in response.headers().get_all("set-cookie") {
            let pair = set.to_str().unwrap().split(';').next().unwrap();
            cookies.insert(pair.split_once('=').unwrap().0.into(), pair.into());
        }
        match response.headers().get("location") {
            Some(next) => url = url.join(next.to_str().unwrap()).unwrap(),
            None => return (url, response.text().await.unwrap(), Browser { cookie }),
        }
    }
}

fn parameter(url: &Url, name: &str) -> String {
    url.query_pairs().find(|(key, _)| key == name).unwrap_or_else(|| panic!("{url}")).1.into()
}

async fn post_form(request: reqwest::RequestBuilder, fields: &[(&str, &str)]) -> Value {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = request.header("content-type", "application/x-www-form-urlencoded");
    request.body(body).send().await.unwrap().json().await.unwrap()
}

impl Company {
    async fn start(name: &'static str) -> Self {
        let table: toml::Table = documented_provider(name, "").parse().unwrap();
        let table = json!(table)["oidc"][name].take();
        let [client_id, audience] = [&table["console"]["client_id"], &table["audience"]]
            .map(|one| one.as_str().unwrap_or(""));
        let mut node = Command::new("node");
        node.arg(part("js/companies.js")).args([name, client_id, audience]).stderr(Stdio::null());
        let ((server, issuer), tools) = (start(&mut node).await, Tools::start().await);
        let tables = tools.config("[policy]\nfile = 'p'\n") + &documented_provider(name, &issuer);
        let mut gate = Gate::configure(&tables);
        gate.write("secret", "secret");
        gate.write("p", &needing("sre"));
        gate.pin_port().await;
        Self { name, gate, issuer, client_id: client_id.into(), _parts: (server, tools) }
    }

    async fn console(&self, person: &str) -> (String, Browser) {
        let page = format!("{}/console/login/{}", self.gate.url, self.name);
        let (_, page, browser) = browse(&page, person, "nowhere").await;
        (page, browser)
    }

    fn program(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(arguments).args(["-a", &self.gate.url, "-o", "json"]);
        command.env("XDG_CONFIG_HOME", self.gate.path("home"));
        command
    }

    async fn run(&self, arguments: &[&str]) -> CommandOutput {
        run(&mut self.program(arguments), "").await
    }

    async fn login(&self, person: &str) -> Value {
        let mut login = self.program(&["login"]);
        let login = login.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut login = login.spawn().unwrap();
        let mut said = BufReader::new(login.stderr.take().unwrap()).lines();
        let prompt = said.next_line().await.unwrap().unwrap();
        let (_, page, _) =
            browse(prompt.strip_prefix("Sign in at ").expect(&prompt), person, "nowhere").await;
        assert!(page.contains("You can close this page"), "{page}");
        serde_json::from_slice(&login.wait_with_output().await.unwrap().stdout).unwrap()
    }

    /// The tokens that another program gets for `ann` as this client.
    async fn tokens(&self, client: &str, path: &str, scope: &str) -> Value {
        let (issuer, back) =
            (self.issuer.trim_end_matches('/'), format!("http://127.0.0.1:1{path}"));
        let asked = [
            ("client_id", client),
            ("response_type", "code"),
            ("redirect_uri", &back),
            ("scope", scope),
            ("code_challenge", &challenge_of(VERIFIER)),
            ("code_challenge_method", "S256"),
        ];
        let page = Url::parse_with_params(&format!("{issuer}/auth"), asked).unwrap();
        let code = parameter(&browse(page.as_str(), "ann", &back).await.0, "code");
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", &back),
            ("code_verifier", VERIFIER),
        ];
        post_form(
            http().post(format!("{issuer}/token")).basic_auth(client, Some("secret")),
            &fields,
        )
        .await
    }

    async fn status_with(&self, token: &str) -> u16 {
        let list = http().get(format!("{}/api/approvals", self.gate.url));
        list.bearer_auth(token).send().await.unwrap().status().as_u16()
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn people_of_each_company_approve_in_the_console_and_on_the_command_line() {
    for name in ["google", "okta", "auth0", "entra", "keycloak"] {
        let mut company = Company::start(name).await;
        let (page, browser) = company.console("ann").await;
        assert!(page.contains("Signed in as"), "{name}: {page}");
        let file = company.login("ann").await["file"].as_str().expect(name).to_owned();
        company.gate.restart().await;

        let gate = &company.gate;
        let [one, two] =
            [gate.ask(Tools::request("a", 1)).await, gate.ask(Tools::request("b", 1)).await];
        let (_, other) = company.console("ben").await;
        other.decide(gate, &one, "approve", "").await;
        assert_eq!(gate.audited("decision").await.len(), 0, "{name}: ben is in no group");
        assert_eq!(browser.decide(gate, &one, "approve", "").await, 303, "{name}");
        let approved = company.run(&["approvals", "approve", &two.id, "--yes"]).await;
        assert_eq!(approved.code, 0, "{name}: {}", approved.stderr);
        for (task, channel) in [(one, "console"), (two, "api")] {
            assert_completed(&gate.ended(&task).await);
            assert_eq!(gate.receipt(&task).await["approvals"][0]["channel"], channel);
        }

        // Even the ID token of the gate's own client is no bearer token, and nor is the cookie.
        let issued =
            company.tokens(&company.client_id, "/console/callback", "openid email profile").await;
        assert_eq!(company.status_with(issued["id_token"].as_str().unwrap()).await, 401, "{name}");
        let cookie = browser.cookie.split("; ").find(|pair| pair.contains("countersign-session"));
        let cookie = format!("countersign-session-{}", cookie.unwrap().split_once('=').unwrap().1);
        assert_eq!(company.status_with(&cookie).await, 401);

        let saved: Value = gate.read(&file).parse().unwrap();
        let session = saved["accessToken"].as_str().unwrap();
        let chat = http().post(format!("{}/mcp", gate.url)).bearer_auth(session).send().await;
        assert_eq!(
            [company.status_with(session).await, chat.unwrap().status().as_u16()],
            [200, 401]
        );
        company.run(&["login", "--forget"]).await;
        assert_eq!(company.status_with(session).await, 401, "{name}");
        assert!(!gate.read("log").contains(session));
    }
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn at_entra_id_nobody_approves_their_assistants_request_and_an_overage_says_so() {
    let mut company = Company::start("entra").await;
    let scope = format!("openid profile api://{}/skill:*", company.client_id);
    let issued = company.tokens("assistant", "/callback", &scope).await;
    let assistant = issued["access_token"].as_str().unwrap();
    let sent = company.gate.client_with(assistant).await.send(Tools::request("a", 1)).await;
    let task: Task = sent.unwrap().into_task().unwrap();
    company.login("ann").await;
    let refused =
        company.run(&["approvals", "deny", &task.id, "--yes", "--digest", digest(&task)]).await;
    assert_eq!(refused.json()["error"]["code"], "COUNTERSIGN_OWN_REQUEST");
    let subject = unverified_claims(assistant.as_bytes()).unwrap()["sub"].take();
    let refusal = company.gate.audited("refusal").await;
    assert!(
        refusal.iter().all(|record| !record["by"].to_string().contains(subject.as_str().unwrap()))
    );

    company.gate.edit_config("groups_claim = \"roles\"", "");
    company.gate.restart().await;
    assert!(company.console("crowded").await.0.contains("group overage"));
    assert!(
        company.login("crowded").await["error"]["message"].to_string().contains("group overage")
    );
}

#[tokio::test]
#[ignore = "needs real parts"]
async fn an_id_token_opens_only_its_own_sign_in_and_its_session_follows_the_config() {
    let mut company = Company::start("google").await;
    let (gate, back) = (&company.gate, "http://127.0.0.1:1/callback");
    assert!(company.console("outsider").await.0.contains("`hd` claim"));

    // The provider is asked for another nonce than the one that this browser's sign-in has.
    let begin = format!("{}/console/login/google", gate.url);
    let (at_provider, _, browser) = browse(&begin, "ann", &company.issuer).await;
    let swapped = at_provider.as_str().replace(&parameter(&at_provider, "nonce"), "another");
    let callback = browse(&swapped, "ann", &gate.url).await.0;
    let (status, page) =
        browser.get(gate, &format!("/callback?{}", callback.query().unwrap())).await;
    assert!(status == 401 && page.contains("belongs to another sign-in"), "{page}");

    let for_terminal = |address: &str| {
        let asked = [
            ("redirect_uri", address),
            ("state", "s"),
            ("code_challenge", &challenge_of(VERIFIER)),
        ];
        Url::parse_with_params(&begin, asked).unwrap()
    };
    for address in ["http://127.0.0.1:1@example.com/callback", "https://example.com/callback"] {
        assert_eq!(http().get(for_terminal(address)).send().await.unwrap().status(), 400);
    }
    let answer = browse(for_terminal(back).as_str(), "ann", back).await.0;
    assert_eq!(parameter(&answer, "iss"), gate.url);
    let (code, mut issued) = (parameter(&answer, "code"), Vec::new());
    for verifier in ["another", VERIFIER, VERIFIER] {
        let exchange = http().post(format!("{}/api/login", gate.url));
        let fields = [("code", &*code), ("code_verifier", verifier)];
        issued.push(post_form(exchange, &fields).await["access_token"].as_str().map(String::from));
    }
    let [None, Some(session), None] = &issued[..] else { panic!("{issued:?}") };

    for (from, to, status) in [
        ("ann@", "amy@", 403),
        ("person_claim = \"email", "person_claim = \"sub", 401),
        ("person_claim = \"sub", "person_claim = \"email", 403),
        ("[\"example.com", "[\"example.org", 401),
    ] {
        company.gate.edit_config(from, to);
        company.gate.restart().await;
        assert_eq!(company.status_with(session).await, status);
    }
}
