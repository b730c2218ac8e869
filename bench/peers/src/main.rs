//! `peers ADDR` is the official SDK in memory. `peers ADDR STORE` is `a2a-protocol-server`, on a
//! SQLite file or a PostgreSQL URL. Each echoes, and takes the commands that `agent.rs` does.

mod durable;
mod official;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [address] => official::serve(address).await,
        [address, store] => durable::serve(address, store).await,
        _ => Err("usage: peers ADDR [STORE]".into()),
    }
}
