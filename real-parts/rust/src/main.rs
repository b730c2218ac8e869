//! `rust-peer agent` and `rust-peer client URL BINDING WEBHOOK`, as real-parts/README.md describes.

mod agent;
mod client;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [role] if role == "agent" => agent::serve().await,
        [_, url, binding, webhook] => client::run(url, binding, webhook).await,
        _ => Err("usage: rust-peer agent | client URL BINDING WEBHOOK".into()),
    }
}
