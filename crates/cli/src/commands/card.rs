//! `countersign card`.

use std::path::PathBuf;

use countersign_client::VerifiedCard;
use countersign_protocol::json;
use countersign_trust::card::sign;
use countersign_trust::{KeySet, SigningKey};

use crate::failure::{Failure, Result};
use crate::files::{read_json, read_secret};
use crate::options::Agent;
use crate::print::{self, Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    agent: Agent,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show an agent's card, after verifying any signature
    Get {
        /// Show the card that the agent gives to your identity
        #[arg(long)]
        extended: bool,
    },
    /// Fail unless the card is signed, and the signature holds
    Verify {
        /// The card, in place of -a
        #[arg(value_name = "FILE_OR_URL")]
        card: Option<String>,
    },
    /// Print a card with new signatures
    Sign {
        file: PathBuf,
        /// A P-256, Ed25519 or RSA private key
        #[arg(long, value_name = "PEM_FILE", allow_hyphen_values = true)]
        key: PathBuf,
        /// Where you will publish the public key
        #[arg(long, value_name = "URL")]
        jku: Option<String>,
        /// Write the public key to this file, as a JWKS
        #[arg(long, value_name = "FILE")]
        jwks_out: Option<PathBuf>,
    },
}

pub async fn run(Args { command, agent }: Args, format: Format) -> Result {
    agent.within_timeout(command.run(agent.clone(), format)).await
}

impl Command {
    async fn run(self, mut agent: Agent, format: Format) -> Result {
        let card = match self {
            Self::Get { extended: true } => agent.connect().await?.extended_card().await?,
            Self::Get { extended: false } => agent.anonymous()?.card().await?,
            Self::Verify { card } => {
                agent.agent_card = card.or(agent.agent_card);
                agent.anonymous()?.trust(agent.trust()?.require_signed()).card().await?
            }
            Self::Sign { file, key, jku, jwks_out } => {
                let pem = read_secret(&key, "--key").map_err(Failure::usage)?;
                let key = SigningKey::from_pem(pem.as_bytes())
                    .map_err(|error| Failure::usage(format!("{}: {error}", key.display())))?;
                let mut card = read_json(&file)?;
                sign(&mut card, &[&key], jku.as_deref()).map_err(Failure::other)?;
                if let Some(path) = jwks_out {
                    let jwks = json::to_string(&KeySet::new([key.public_jwk().clone()]));
                    std::fs::write(&path, jwks).map_err(|error| {
                        Failure::other(format!("cannot write {}: {error}", path.display()))
                    })?;
                }
                Format::Json.print(&card, |_| Fields::default());
                return Ok(());
            }
        };
        if format == Format::Json {
            eprintln!("Signature: {}", print::line(&signature(&card)));
        }
        format.print(card.served(), |_| describe(&card));
        Ok(())
    }
}

pub fn signature(card: &VerifiedCard) -> String {
    card.signature().map_or("absent".into(), |signature| {
        format!("verified, in the {} form, with the key {}", signature.form, signature.key_id)
    })
}

fn describe(verified: &VerifiedCard) -> Fields {
    let card = verified.card();
    let mut fields = Fields::default();
    fields
        .field("Name", &card.name)
        .field("Description", &card.description)
        .field("Version", &card.version);
    fields.field("Signature", signature(verified));
    let capabilities = &card.capabilities;
    for (name, has) in [
        ("streaming", capabilities.streaming),
        ("push notifications", capabilities.push_notifications),
        ("extended card", capabilities.extended_agent_card),
    ] {
        fields.field("Capability", if has == Some(true) { name } else { "" });
    }
    for interface in &card.supported_interfaces {
        fields.field(
            "Interface",
            format!(
                "{} {} at {}",
                interface.protocol_binding, interface.protocol_version, interface.url
            ),
        );
    }
    for name in card.security_schemes.keys() {
        fields.field("Security scheme", name);
    }
    for extension in &capabilities.extensions {
        fields.field(
            "Extension",
            format!("{}{}", extension.uri, if extension.required { " (required)" } else { "" }),
        );
    }
    for skill in &card.skills {
        fields.field("Skill", format!("{}: {}", skill.id, skill.description));
        for example in &skill.examples {
            fields.field("Example", example);
        }
    }
    fields
}
