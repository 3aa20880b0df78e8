//! Parses the body of a request to `git-receive-pack`, as git's `gitprotocol-pack` manual defines it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, Write};

use flate2::read::GzDecoder;

use crate::error::GitError;
use crate::names::{ObjectFormat, ObjectId, RefName};
use crate::pkt_line;

const MAX_COMMANDS: usize = 1000;
const MAX_SHALLOW_LINES: usize = 10_000;
const MAX_OPTIONS: usize = 32;
const MAX_OPTION_BYTES: usize = 4096;

/// What a program sent to `git-receive-pack`.
#[derive(Debug, PartialEq, Eq)]
pub enum ReceivePackRequest {
    /// A request with no commands. Git sends one before a large push, to learn whether it needs a credential.
    Probe,
    Push(PushRequest),
}

/// The part of a push that comes before its pack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PushRequest {
    /// The commands, in the order of their refs' names. No ref has two.
    pub commands: Vec<RefCommand>,
    /// The values of `git push --push-option`.
    pub options: Vec<String>,
    /// Whether the server must update all the refs or none.
    pub is_atomic: bool,
    pub format: ObjectFormat,
    pub(crate) wants_report: bool,
    pub(crate) wants_side_band: bool,
}

/// Asks the server to move one ref. At least one of the two ids is present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefCommand {
    pub name: RefName,
    /// The id that the ref must have now, or `None` if the ref must not exist.
    pub old: Option<ObjectId>,
    /// The id that the ref is to get, or `None` to delete the ref.
    pub new: Option<ObjectId>,
}

impl ReceivePackRequest {
    /// Reads a request up to the start of its pack, and leaves `body` there.
    pub fn read(body: &mut impl Read) -> Result<Self, GitError> {
        let Some(first) = read_first_command(body)? else {
            expect_end(body)?;
            return Ok(Self::Probe);
        };
        let (first, capabilities) = first.split_once('\0').unwrap_or((&first, ""));
        if first == "push-cert" {
            return Err(GitError::unacceptable("it is signed, and the gate cannot pass on a push certificate"));
        }
        let has = |name: &str| capabilities.split(' ').any(|capability| capability == name);
        let format = object_format(capabilities)?;
        let push = PushRequest {
            commands: read_commands(first, body, format)?,
            options: if has("push-options") { read_options(body)? } else { Vec::new() },
            is_atomic: has("atomic"),
            format,
            wants_report: has("report-status") || has("report-status-v2"),
            wants_side_band: has("side-band-64k"),
        };
        if push.new_ids().is_empty() {
            expect_end(body)?;
        }
        Ok(Self::Push(push))
    }
}

impl PushRequest {
    /// Returns the ids that the refs are to get. A pack follows the commands unless there are none.
    pub(crate) fn new_ids(&self) -> BTreeSet<&ObjectId> {
        self.commands.iter().filter_map(|command| command.new.as_ref()).collect()
    }
}

/// Unpacks a body that has `Content-Encoding: gzip` into a file without a name. This blocks the thread.
pub fn gunzip(body: impl Read, max_bytes: u64) -> Result<File, GitError> {
    let (mut decoder, mut file) = (GzDecoder::new(body).take(max_bytes.saturating_add(1)), tempfile::tempfile()?);
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = decoder.read(&mut buffer).map_err(|_| GitError::unacceptable("it is not valid gzip"))?;
        if decoder.limit() == 0 {
            return Err(GitError::unacceptable(format!("it unpacks to more than {max_bytes} bytes")));
        }
        if count == 0 {
            file.rewind()?;
            return Ok(file);
        }
        file.write_all(buffer.get(..count).unwrap_or_default())?;
    }
}

/// Skips the lines by which a shallow clone says where its history ends. They are not needed, because a push is taken
/// only if the mirror has all the history that the pack lacks.
fn read_first_command(body: &mut impl Read) -> Result<Option<String>, GitError> {
    for _ in 0..=MAX_SHALLOW_LINES {
        let Some(line) = pkt_line::read_text(body)? else { return Ok(None) };
        let Some(id) = line.strip_prefix("shallow ") else { return Ok(Some(line)) };
        ObjectId::parse(id).ok_or_else(malformed_id)?;
    }
    Err(GitError::unacceptable(format!("it names more than {MAX_SHALLOW_LINES} shallow commits")))
}

fn object_format(capabilities: &str) -> Result<ObjectFormat, GitError> {
    let mut names = capabilities.split(' ').filter_map(|capability| capability.strip_prefix("object-format="));
    let format = ObjectFormat::parse(names.next().unwrap_or("sha1")).filter(|_| names.next().is_none());
    format.ok_or_else(|| GitError::unacceptable("its object format is neither SHA-1 nor SHA-256"))
}

fn read_commands(first: &str, body: &mut impl Read, format: ObjectFormat) -> Result<Vec<RefCommand>, GitError> {
    let mut commands = vec![parse_command(first, format)?];
    while let Some(line) = pkt_line::read_text(body)? {
        if commands.len() == MAX_COMMANDS {
            return Err(GitError::unacceptable(format!("it updates more than {MAX_COMMANDS} refs")));
        }
        let command = parse_command(&line, format)?;
        match commands.binary_search_by(|other| other.name.cmp(&command.name)) {
            Ok(_) => return Err(GitError::unacceptable(format!("it updates {} twice", command.name))),
            Err(index) => commands.insert(index, command),
        }
    }
    Ok(commands)
}

fn parse_command(line: &str, format: ObjectFormat) -> Result<RefCommand, GitError> {
    let mut words = line.splitn(3, ' ');
    let mut next_id = || match words.next() {
        Some(hex) if hex == format.zero_id() => Ok(None),
        hex => hex.and_then(ObjectId::parse).filter(|id| id.format() == format).map(Some).ok_or_else(malformed_id),
    };
    let (old, new) = (next_id()?, next_id()?);
    let written = words.next().unwrap_or_default();
    let name = RefName::parse(written).ok_or_else(|| {
        let start = String::from_iter(written.chars().take(100));
        GitError::unacceptable(format!("{start:?} is not a valid ref name"))
    })?;
    if old.is_none() && new.is_none() {
        return Err(GitError::unacceptable(format!("it deletes {name}, which does not exist")));
    }
    Ok(RefCommand { name, old, new })
}

fn read_options(body: &mut impl Read) -> Result<Vec<String>, GitError> {
    let mut options = Vec::new();
    while let Some(option) = pkt_line::read_text(body)? {
        if options.len() == MAX_OPTIONS {
            return Err(GitError::unacceptable(format!("it has more than {MAX_OPTIONS} push options")));
        }
        if option.is_empty() || option.len() > MAX_OPTION_BYTES || option.contains(['\0', '\n']) {
            let clause = format!("a push option is not one line of 1 to {MAX_OPTION_BYTES} bytes");
            return Err(GitError::unacceptable(clause));
        }
        options.push(option);
    }
    Ok(options)
}

fn expect_end(body: &mut impl Read) -> Result<(), GitError> {
    if body.read(&mut [0])? == 0 { Ok(()) } else { Err(GitError::unacceptable("it has data that no command needs")) }
}

fn malformed_id() -> GitError {
    GitError::unacceptable("it has a malformed object id")
}
