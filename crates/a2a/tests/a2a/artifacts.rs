//! Artifacts are checked where they are made and where they arrive.

use countersign_a2a::{
    Agent, Artifact, ArtifactPolicy, ClientError, Outcome, Part, Server, TaskState, Turn, Version,
    save_files,
};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Fixture, INTERFACES, send};

const COUNT: &str = "application/vnd.count+json";

fn policy() -> ArtifactPolicy {
    let policy =
        ArtifactPolicy::default().media_types(["text/*", "application/json"]).max_bytes(100);
    policy.url_hosts(["*.example.com"]).schema(COUNT, &json!({ "required": ["count"] })).unwrap()
}

/// The chunks of an artifact, and whether the policy lets it through.
fn cases() -> Vec<(Vec<Part>, bool)> {
    let link = |url| vec![Part::url(url).with_media_type("text/plain")];
    vec![
        (vec![Part::text("fine")], true),
        (vec![Part::raw(*b"MZ").with_media_type("application/x-msdownload")], false),
        (vec![Part::data(json!({ "count": 1 })).with_media_type(COUNT)], true),
        (vec![Part::data(json!({ "total": 1 })).with_media_type(COUNT)], false),
        (vec![Part::text("x".repeat(60)); 2], false),
        (link("https://files.example.com/a"), true),
        (link("https://files.example.com.other.test/a"), false),
        (link("https://files.example.com@other.test/a"), false),
        (link("http://files.example.com/a"), false),
    ]
}

fn agent() -> Agent {
    Agent::new("maker", "Makes the case with this number", |turn: Turn| async move {
        for part in cases().swap_remove(turn.text().parse()?).0 {
            turn.chunk(Artifact::new("made", [part])).await?;
        }
        Ok(Outcome::done())
    })
}

#[tokio::test]
async fn an_agent_never_sends_an_artifact_that_breaks_its_policy() {
    let fixture = Fixture::with(|_, store| Server::new(agent().artifacts(policy()), store)).await;
    let client = fixture.any_client().await;
    for (number, (parts, passes)) in cases().into_iter().enumerate() {
        let task = send(&client, number.to_string()).await;
        let expected = if passes {
            (TaskState::Completed, None, 1)
        } else {
            (TaskState::Failed, Some("ARTIFACT_REFUSED"), 0)
        };
        assert_eq!(
            (task.status.state, task.status.reason(), task.artifacts.len()),
            expected,
            "{parts:?}"
        );
    }
}

#[tokio::test]
async fn a_client_never_hands_on_an_artifact_that_breaks_its_policy() {
    let fixture = Fixture::with(|_, store| Server::new(agent(), store)).await;
    // Skip 0.3, whose data parts have no media type.
    for interface in INTERFACES.into_iter().filter(|interface| interface.1 != Version::V0_3) {
        let client = fixture.builder(interface).artifacts(policy()).connect().await.unwrap();
        for (number, (parts, passes)) in cases().into_iter().enumerate() {
            let streamed = async { client.stream(number.to_string()).await?.finish().await };
            for answer in [client.send(number.to_string()).await, streamed.await] {
                let is_refused = matches!(answer, Err(ClientError::ArtifactRefused(_)));
                assert_eq!(
                    (answer.is_ok(), is_refused),
                    (passes, !passes),
                    "{parts:?} on {interface:?}"
                );
            }
        }
    }
}

#[test]
fn no_file_name_leaves_the_folder_hides_its_file_or_replaces_another() {
    let home = TempDir::new().unwrap();
    let folder = home.path().join("downloads");
    let names = [
        "../up",
        "/etc/passwd",
        "..\\..\\up",
        "..",
        ".bashrc",
        "a\0b",
        "C:evil",
        "NUL",
        "up",
        &"é".repeat(300),
    ];
    for name in names {
        let [path] =
            &save_files(&Artifact::new("files", [Part::raw(name).with_filename(name)]), &folder)
                .unwrap()[..]
        else {
            panic!("{name}")
        };
        assert_eq!(
            (path.parent().unwrap(), std::fs::read_to_string(path).unwrap().as_str()),
            (&*folder, name)
        );
        assert!(!path.file_name().unwrap().to_str().unwrap().starts_with('.'));
    }
    assert_eq!(
        [home.path(), &folder].map(|path| path.read_dir().unwrap().count()),
        [1, names.len()]
    );
}
