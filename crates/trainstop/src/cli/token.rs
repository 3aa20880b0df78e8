//! `trainstop token`.

use anyhow::Result;
use secrecy::ExposeSecret;
use serde_json::json;
use trainstop_gate::tokens;

use super::options::Options;
use super::terminal::{complain, say, say_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token for an agent, host or person of the policy. The one issued before stops working
    Create { name: String },
    /// Make the token that was issued to them stop working
    Revoke { name: String },
}

pub async fn run(command: Command, options: &Options) -> Result<()> {
    let settings = options.settings()?;
    match command {
        Command::Create { name } => {
            let token = tokens::create(&settings, &name).await?;
            if options.json {
                return Ok(say_json(&json!({ "name": name, "token": token.expose_secret() }))?);
            }
            say(token.expose_secret())?;
            complain("Keep it now: the gate stores only its digest.");
        }
        Command::Revoke { name } => {
            tokens::revoke(&settings, &name).await?;
            complain(&format!("The token that was issued to {name} no longer works."));
        }
    }
    Ok(())
}
