//! Sets up a server's repository, an agent's clone of it, and the gate's mirrors.

use std::io::{Seek, Write};
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::Instant;
use trainstop_git::{
    GitError, GitRemote, Mirror, Mirrors, PushDescription, PushReceipt, Quarantine, ReceivePackRequest,
};

use crate::backend::{GitBackend, run_script, shell};

/// Defines `commit FILE [TEXT]`, which commits a file with the file's name as the subject.
const HELPERS: &str = r#"commit() { echo "${2:-$1}" > "$1"; git add "$1"; git commit -qm "$1"; }"#;

pub struct Rig {
    pub folder: TempDir,
    pub backend: GitBackend,
    pub mirrors: Mirrors,
    pub remote: GitRemote,
    format: &'static str,
}

pub fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(120)
}

/// Frames each text as a pkt-line. An empty text becomes a flush.
pub fn pkt_lines(lines: &[&str]) -> Vec<u8> {
    let frame = |line: &&str| format!("{:04x}{line}", if line.is_empty() { 0 } else { line.len() + 4 });
    String::from_iter(lines.iter().map(frame)).into_bytes()
}

impl Rig {
    /// Makes a server whose `main` has the one commit `base`.
    pub fn new() -> Self {
        let rig = Self::empty("sha1");
        rig.agent("commit base; git push -q origin main");
        rig
    }

    pub fn empty(format: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let init = format!("git init -q -b main --object-format={format}");
        let script = format!("{init} --bare app.git; {init} work; git -C work remote add origin ../app.git");
        run_script(folder.path(), &script);
        let backend = GitBackend::start(folder.path());
        let remote = GitRemote::http(&format!("{}/app.git", backend.url), None).unwrap();
        Self { mirrors: Mirrors::new(folder.path().join("mirrors")), folder, backend, remote, format }
    }

    /// Runs a script in the agent's clone, whose `origin` leads straight to the server's folder.
    pub fn agent(&self, script: &str) -> String {
        run_script(&self.folder.path().join("work"), &format!("{HELPERS}\n{script}"))
    }

    pub fn server(&self, script: &str) -> String {
        run_script(&self.folder.path().join("app.git"), script)
    }

    pub async fn mirror(&self) -> Result<Mirror, GitError> {
        self.mirrors.refresh(&["forge"], &self.remote, deadline()).await
    }

    /// Makes a thin pack of the revisions that `script` prints.
    pub fn pack(&self, script: &str) -> Vec<u8> {
        let script = format!("({script}) | git pack-objects -q --revs --thin --stdout");
        shell(&self.folder.path().join("work"), &script).output().unwrap().stdout
    }

    /// Receives a push of `REVISION:REF` pairs from the agent's clone, as git would make it.
    pub async fn receive(&self, refspecs: &[&str]) -> Result<Quarantine, GitError> {
        let sources = Vec::from_iter(refspecs.iter().map(|refspec| refspec.rsplit_once(':').unwrap().0)).join(" ");
        let pack = self.pack(&format!("git rev-parse {sources} --not --remotes"));
        self.receive_with(refspecs, "", &[], if sources.trim().is_empty() { &[] } else { &pack }).await
    }

    pub async fn receive_with(
        &self,
        refspecs: &[&str],
        capabilities: &str,
        options: &[&str],
        pack: &[u8],
    ) -> Result<Quarantine, GitError> {
        let or_zero =
            |id: String| if id.is_empty() { "0".repeat(if self.format == "sha1" { 40 } else { 64 }) } else { id };
        let mut lines = Vec::from_iter(refspecs.iter().map(|refspec| {
            let (source, name) = refspec.rsplit_once(':').unwrap();
            let old = self.server(&format!("git show-ref -s --verify {name} 2>/dev/null || true"));
            format!("{} {} {name}", or_zero(old), or_zero(self.agent(&format!("git rev-parse {source}"))))
        }));
        lines[0] += &format!("\0 report-status push-options object-format={} {capabilities}", self.format);
        let lines = [&Vec::from_iter(lines.iter().map(String::as_str)), &[""][..], options, &[""]].concat();
        let mut body = tempfile::tempfile().unwrap();
        body.write_all(&[&pkt_lines(&lines), pack].concat()).unwrap();
        body.rewind().unwrap();
        let ReceivePackRequest::Push(request) = ReceivePackRequest::read(&mut body)? else { panic!("it is a probe") };
        Quarantine::receive(self.mirror().await?, request, body, deadline()).await
    }

    pub async fn describe(&self, refspecs: &[&str]) -> PushDescription {
        self.receive(refspecs).await.unwrap().describe(deadline()).await.unwrap()
    }

    pub async fn send(&self, refspecs: &[&str]) -> PushReceipt {
        self.receive(refspecs).await.unwrap().send(&self.remote, deadline()).await
    }
}

/// Returns the message of an error that blames the push.
pub fn fault<T>(result: Result<T, GitError>) -> String {
    match result.err() {
        Some(GitError::Unacceptable(clause)) => clause,
        other => panic!("{other:?} is not a fault of the push"),
    }
}
