//! `trainstop token` issues and revokes tokens, and `trainstop invite` prints a sign-in link for a person. Both open
//! the store directly, so they need no token themselves.

use anyhow::Result;
use secrecy::ExposeSecret;
use serde_json::json;
use trainstop_engine::{store_location, tokens};

use crate::console::options::GlobalOptions;
use crate::console::terminal::{print_json, print_stderr, print_stdout};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a new token for an agent, host or person in the policy. Their previous token stops working
    Create { name: String },
    /// Revoke the token that was issued to an agent, host or person
    Revoke { name: String },
}

#[derive(clap::Args)]
pub struct InviteArgs {
    /// The name of the person in the policy
    name: String,
    /// Also remove the person's passkeys and sessions, for example after they lose a phone
    #[arg(long, env = "TRAINSTOP_RESET", value_parser = clap::builder::FalseyValueParser::new())]
    reset: bool,
}

pub async fn invite(InviteArgs { name, reset }: &InviteArgs, options: &GlobalOptions) -> Result<()> {
    let link = tokens::invite(&options.settings()?, name, *reset, &options.last_url()).await?;
    if options.json {
        return Ok(print_json(&json!({ "name": name, "url": link.expose_secret() }))?);
    }
    print_stdout(link.expose_secret())?;
    print_stderr(&format!("It works once, within 24 hours. Whoever opens it is {name}, so send it only to them."));
    print_stderr(&format!("If you have just added {name} to the policy, run `trainstop reload` first."));
    Ok(())
}

pub async fn run(command: TokenCommand, options: &GlobalOptions) -> Result<()> {
    let settings = options.settings()?;
    match command {
        TokenCommand::Create { name } => {
            let token = tokens::create(&settings, &name).await?;
            if options.json {
                return Ok(print_json(&json!({ "name": name, "token": token.expose_secret() }))?);
            }
            print_stdout(token.expose_secret())?;
            print_stderr(&format!("Keep it now: only its digest is stored, in {}.", store_location(&settings)));
            let file = tokens::token_file(&settings.state, &name);
            if file.exists() {
                print_stderr(&format!("Put it in {}, in place of the token that no longer works.", file.display()));
            }
        }
        TokenCommand::Revoke { name } => {
            tokens::revoke(&settings, &name).await?;
            print_stderr(&format!("The token that was issued to {name} no longer works."));
        }
    }
    Ok(())
}
