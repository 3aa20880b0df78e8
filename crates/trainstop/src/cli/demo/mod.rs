//! `trainstop demo` starts a real gate in a temporary folder, with a small bundled help desk as its upstream, and runs
//! a scripted agent against it.

pub mod help_desk;
mod script;

use anyhow::Result;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use trainstop_engine::{Gate, Settings, tokens};

use self::script::DemoScript;
use crate::console::client::GateClient;
use crate::server;

pub async fn run() -> Result<()> {
    let folder = tempfile::Builder::new().prefix("trainstop-demo-").tempdir()?;
    let settings = Settings {
        database: None,
        config: folder.path().join("trainstop.yaml"),
        state: folder.path().join("state"),
        key: None,
        locked: false,
    };
    let program = json!(std::env::current_exe()?.display().to_string());
    std::fs::write(&settings.config, include_str!("policy.yaml").replace("PROGRAM", &program.to_string()))?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url: url::Url = format!("http://{}", listener.local_addr()?).parse()?;
    let script = DemoScript {
        agent: GateClient::new(url.clone(), &tokens::create(&settings, "support-bot").await?)?,
        reviewer: GateClient::new(url.clone(), &tokens::create(&settings, "you").await?)?,
        link: tokens::invite(&settings, "you", false, &url).await?,
        state: settings.state.clone(),
        sent_log: folder.path().join(help_desk::SENT_LOG),
    };
    let (gate, over) = (Gate::open(settings).await?, CancellationToken::new());
    let telling = async {
        let _end = over.clone().drop_guard();
        script.play().await
    };
    let (served, told) = tokio::join!(server::serve(gate, listener, None, over.cancelled()), telling);
    served?;
    told
}
