//! Answers git's smart HTTP protocol from a mirror, for a server that the gate reaches over ssh.

use tokio::time::Instant;

use crate::command::{GitCommand, RunningGit};
use crate::error::GitError;
use crate::mirror::Mirror;
use crate::pkt_line::{self, FLUSH};

/// What a program may use in a push. If it uses something that the server lacks, the push is not sent.
const PUSH_CAPABILITIES: &str = "report-status delete-refs side-band-64k quiet atomic ofs-delta push-options";

/// The version of git's protocol that a program asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolVersion {
    V0,
    V2,
}

impl ProtocolVersion {
    /// Reads the value of the `Git-Protocol` header.
    pub fn from_header(value: Option<&str>) -> Self {
        if value.unwrap_or_default().split(':').any(|part| part == "version=2") { Self::V2 } else { Self::V0 }
    }
}

impl Mirror {
    /// Returns the answer to `GET info/refs?service=git-receive-pack`.
    pub fn advertise_for_push(&self) -> Vec<u8> {
        let (mut body, format) = (service_heading("git-receive-pack"), self.server.format);
        let mut lines = self.server.refs.iter().map(|(name, id)| format!("{id} {name}"));
        let first = lines.next().unwrap_or_else(|| format!("{} capabilities^{{}}", format.zero_id()));
        pkt_line::write(&mut body, format!("{first}\0{PUSH_CAPABILITIES} object-format={}\n", format.name()));
        for line in lines {
            pkt_line::write(&mut body, line + "\n");
        }
        body.extend(FLUSH);
        body
    }

    /// Returns the answer to `GET info/refs?service=git-upload-pack`.
    pub async fn advertise_for_fetch(&self, version: ProtocolVersion, deadline: Instant) -> Result<Vec<u8>, GitError> {
        let mut body = if version == ProtocolVersion::V0 { service_heading("git-upload-pack") } else { Vec::new() };
        let git = self.upload_pack_command(version, deadline).args(["--advertise-refs"]);
        body.extend(git.args([self.folder.git_dir()]).run().await?);
        Ok(body)
    }

    /// Starts to answer `POST git-upload-pack`. Keep the mirror until the whole answer has been read.
    pub fn upload_pack(
        &self,
        version: ProtocolVersion,
        request: &[u8],
        deadline: Instant,
    ) -> Result<RunningGit, GitError> {
        self.upload_pack_command(version, deadline).args([self.folder.git_dir()]).input(request).spawn()
    }

    fn upload_pack_command(&self, version: ProtocolVersion, deadline: Instant) -> GitCommand {
        GitCommand::new(&self.folder.git_dir(), deadline)
            .env("GIT_PROTOCOL", if version == ProtocolVersion::V2 { "version=2" } else { "version=0" })
            // A partial clone needs both settings, because it later asks for single files by their ids.
            .setting("uploadpack.allowFilter=true")
            .setting("uploadpack.allowAnySHA1InWant=true")
            .args(["upload-pack", "--stateless-rpc", "--strict"])
    }
}

fn service_heading(service: &str) -> Vec<u8> {
    let mut heading = Vec::new();
    pkt_line::write(&mut heading, format!("# service={service}\n"));
    heading.extend(FLUSH);
    heading
}
