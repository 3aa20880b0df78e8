//! `trainstop login` signs the gate in to an upstream through the operator's browser, and `trainstop logout` ends that
//! sign-in. Both open the store directly, so they work whether or not the gate is running.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use trainstop_core::Policy;
use trainstop_core::policy::SignInPer;
use trainstop_core::state::sign_in::CEREMONY_SECONDS;
use trainstop_engine::login::{self, GateLogin, LOGIN_PATH, LOGIN_PORT};
use trainstop_engine::{CallbackQuery, Settings, load_policy};
use url::Url;

use crate::console::options::GlobalOptions;
use crate::console::terminal::{inline, print_json, print_stderr, print_stdout};

/// How long the browser is given to fetch its last page.
const CLOSE_GRACE: Duration = Duration::from_secs(1);
/// How long `init` and `add` wait for a sign-in when they have no terminal.
const UNATTENDED_WAIT: Duration = Duration::from_secs(90);
const INPUT_POLL: Duration = Duration::from_millis(100);
const MAX_WAITING_CALLBACKS: usize = 16;

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    target: LogoutArgs,
    /// The port on 127.0.0.1 to which the browser returns [default: 7412, or any port if that one is taken]
    #[arg(long, env = "TRAINSTOP_PORT")]
    port: Option<u16>,
}

#[derive(clap::Args)]
pub struct LogoutArgs {
    /// The name of the upstream in the policy
    upstream: String,
    /// The tenant whose credential is meant, if the upstream has one for each tenant
    #[arg(long, env = "TRAINSTOP_TENANT")]
    tenant: Option<String>,
}

/// A request from the browser, and the way to answer it.
struct BrowserCallback {
    query: CallbackQuery,
    page: oneshot::Sender<(StatusCode, String)>,
}

pub async fn log_in(LoginArgs { target, port }: &LoginArgs, options: &GlobalOptions) -> Result<()> {
    let (policy, LogoutArgs { upstream, tenant }) = (Arc::new(load_policy(&options.config)?), target);
    let per = sign_in_at(&policy, &options.settings()?, upstream, tenant.as_deref(), *port).await?;
    if options.json {
        return Ok(print_json(&json!({ "upstream": upstream, "signed_in": true }))?);
    }
    Ok(print_stdout(&match per {
        SignInPer::Gate => format!("The gate is signed in to {upstream}."),
        SignInPer::User => format!(
            "The gate can now list the tools of {upstream}, for `trainstop pin`. Calls use each user's own sign-in."
        ),
    })?)
}

pub async fn log_out(LogoutArgs { upstream, tenant }: &LogoutArgs, options: &GlobalOptions) -> Result<()> {
    let policy = Arc::new(load_policy(&options.config)?);
    let report = login::log_out(&policy, &options.settings()?, upstream, tenant.as_deref()).await?;
    if let Some(why) = &report.not_revoked {
        let advice = "Withdraw the gate's access in that service's own settings.";
        print_stderr(&format!("warning: the tokens were erased, but not revoked: {}. {advice}", inline(why)));
    }
    if options.json {
        let revoked = report.was_signed_in && report.not_revoked.is_none();
        return Ok(print_json(
            &json!({ "upstream": upstream, "was_signed_in": report.was_signed_in, "revoked": revoked }),
        )?);
    }
    let state = if report.was_signed_in { "is signed out of" } else { "was not signed in to" };
    Ok(print_stdout(&format!("The gate {state} {}.", inline(upstream)))?)
}

/// Returns whether the upstream refuses a request that has no credential, and publishes OAuth metadata.
pub async fn asks_for_sign_in(policy: &Policy, upstream: &str) -> bool {
    login::asks_for_sign_in(policy, upstream).await
}

/// Signs the gate in to an upstream whose credential has `sign_in`. The policy need not be on disk. The sign-in is kept
/// under the credential's name and the upstream's URL, so the policy that is written later must have the same ones.
/// Other servers may be waiting their turn, so this one can be skipped.
pub async fn sign_in(policy: &Arc<Policy>, settings: &Settings, upstream: &str) -> Result<()> {
    tokio::select! {
        signed_in = sign_in_at(policy, settings, upstream, None, None) => signed_in.map(drop),
        () = until_skipped() => bail!("nobody signed in to it; `trainstop add` can add it later"),
    }
}

/// Waits until the user presses Enter. With no terminal there may be no user, so the wait is short.
async fn until_skipped() {
    if !io::stdin().is_terminal() {
        return sleep(UNATTENDED_WAIT).await;
    }
    print_stderr("A server asks for a sign-in. Press Enter to leave that server out.");
    // The line is read only once it is there, because a read that is still waiting would take the next question's answer.
    while !rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0) {
        sleep(INPUT_POLL).await;
    }
    drop(io::stdin().read_line(&mut String::new()));
}

async fn sign_in_at(
    policy: &Arc<Policy>,
    settings: &Settings,
    upstream: &str,
    tenant: Option<&str>,
    port: Option<u16>,
) -> Result<SignInPer> {
    let listener = listen(port).await?;
    let redirect_url = format!("http://{}{LOGIN_PATH}", listener.local_addr()?).parse()?;
    let login = GateLogin::begin(policy, settings, upstream, tenant, redirect_url).await?;
    let per = login.per;
    print_stderr(&format!(
        "To sign in to {}, open this link in a browser on this machine:\n\n  {}\n",
        inline(upstream),
        login.link
    ));
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        open_browser(&login.link);
    }

    let ((sender, callbacks), stop) = (mpsc::channel(MAX_WAITING_CALLBACKS), CancellationToken::new());
    let routes = Router::new().route(LOGIN_PATH, get(pass_on)).with_state(sender);
    let serving = axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
    let serving = tokio::spawn(serving.into_future());
    // The guard also frees the port if this sign-in is skipped.
    let stop = stop.drop_guard();
    let finished = finish_when_answered(login, callbacks).await;
    drop(stop);
    drop(timeout(CLOSE_GRACE, serving).await);
    finished.map(|()| per)
}

async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    match (bind(port.unwrap_or(LOGIN_PORT)).await, port) {
        (Ok(listener), _) => Ok(listener),
        (Err(error), Some(port)) => Err(error).context(format!("cannot listen on port {port}")),
        (Err(_), None) => bind(0).await.context("cannot listen on 127.0.0.1"),
    }
}

/// Waits for the answer to this sign-in. Any page can send the browser here, so other requests do not end the wait.
async fn finish_when_answered(login: GateLogin, mut callbacks: mpsc::Receiver<BrowserCallback>) -> Result<()> {
    let answer = async {
        loop {
            let callback = callbacks.recv().await?;
            if login.is_answered_by(&callback.query) {
                return Some(callback);
            }
            drop(callback.page.send(foreign_page()));
        }
    };
    let answer = timeout(Duration::from_secs(CEREMONY_SECONDS.into()), answer).await.ok().flatten();
    let answer = answer.with_context(|| format!("nobody signed in within {} minutes", CEREMONY_SECONDS / 60))?;
    let finished = login.finish(&answer.query).await;
    drop(answer.page.send(match &finished {
        Ok(()) => (StatusCode::OK, "You are signed in. Close this tab, and go back to the terminal.".to_owned()),
        Err(error) => (StatusCode::FORBIDDEN, error.to_string()),
    }));
    Ok(finished?)
}

async fn pass_on(
    State(callbacks): State<mpsc::Sender<BrowserCallback>>,
    RawQuery(query): RawQuery,
) -> impl IntoResponse {
    let (page, answered) = oneshot::channel();
    drop(callbacks.try_send(BrowserCallback { query: CallbackQuery::parse(&query.unwrap_or_default()), page }));
    let (status, text) = answered.await.unwrap_or_else(|_| foreign_page());
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], text)
}

fn foreign_page() -> (StatusCode, String) {
    let text = "This is not the sign-in that trainstop is waiting for. Open the link that it printed last.";
    (StatusCode::BAD_REQUEST, text.to_owned())
}

/// Tries to show the link in the user's browser. A failure does not matter, because the link has been printed.
fn open_browser(link: &Url) {
    let mut opener = Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    drop(opener.arg(link.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
}
