//! `client URL TEXT` sends a message to an agent whose card is signed, and follows its task.

use countersign_a2a::{Client, SendMessageResponse, Trust};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, text] = &arguments[..] else { return Err("usage: client URL TEXT".into()) };
    let agent = Client::builder(url).trust(Trust::default().require_signed()).connect().await?;

    // The stream reconnects if the connection breaks or the agent restarts.
    let mut events = agent.stream(text.as_str()).await?;
    while let Some(event) = events.next().await.transpose()? {
        if let Some(status) = event.status() {
            println!("{} {:?}", status.state, status.text());
        }
    }
    match events.finish().await? {
        SendMessageResponse::Task(task) => {
            for artifact in &task.artifacts {
                println!("{:?}", artifact.text());
            }
        }
        SendMessageResponse::Message(message) => println!("{:?}", message.text()),
    }
    Ok(())
}
