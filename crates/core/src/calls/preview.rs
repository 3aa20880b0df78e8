//! Turns one of the gate's own reads into a preview, and into the digest with which the dispatch compares the target.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::base::digest::Digest;
use crate::base::json::{Json, canonical_digest};
use crate::calls::checked::CheckedCall;
use crate::checks::ReadResult;
use crate::model::confinement::Confinement;
use crate::model::preview::{MAX_PREVIEW_BYTES, Preview};
use crate::policy::result_guard::text_of;
use crate::policy::{ArgumentRules, Policy, PreviewRead, Route, Tool};
use crate::values::destination::ValueKind;
use crate::values::path_query::PathQuery;
use crate::values::secrets::find_secret;

/// What the gate found in a call's target.
#[derive(Clone, Debug)]
pub(crate) struct FoundTarget {
    pub preview: Preview,
    /// A digest of what was found. It is `None` if the read failed, and so says nothing about the target.
    pub digest: Option<Digest>,
}

/// The latest read of a call's target.
#[derive(Clone, Debug)]
pub(crate) struct PreviewReading {
    pub found: FoundTarget,
    /// The version of the call's resource before the read.
    pub version: u64,
    /// The number of times that the target has been read for this decision.
    pub attempts: u32,
}

/// What the engine found when it read a file on the gate's own machine.
#[derive(Debug)]
pub enum LocalFile {
    Content(Vec<u8>),
    /// The file is larger than [`MAX_PREVIEW_BYTES`]. The digest changes when the file does.
    Large(Digest),
    Missing,
    /// The path names a folder, a device, a pipe or a link.
    NotAFile,
    /// The file is one of the gate's own, or holds one of its keys.
    Secret,
    Unreadable,
}

impl FoundTarget {
    pub fn unknown(why: &str) -> Self {
        Self { preview: Preview::Unavailable(why.to_owned()), digest: None }
    }

    /// Interprets the result of a preview's read. `tool` is the read tool, whose result guard applies.
    pub fn from_read(source: &PreviewRead, tool: &Tool, result: &ReadResult) -> Self {
        let says_absent = |error: &str| source.absent_errors.iter().any(|start| error.starts_with(start));
        let stderr_says_absent = |data: &Value| data.get("stderr").and_then(Value::as_str).is_some_and(says_absent);
        match result {
            ReadResult::Data(data) => match (tool.guard.for_preview(data.clone()), &source.path) {
                (Ok(data), None) => Self::from_data(&data),
                (Ok(data), Some(path)) => Self::from_part(&data, path),
                (Err(_), _) => Self::not_shown("The policy hides a part of it, and the gate could not find that part."),
            },
            ReadResult::Error(error) if says_absent(error) => Self::absent(),
            ReadResult::Exited(data) if stderr_says_absent(data) => Self::absent(),
            ReadResult::Error(_) | ReadResult::Exited(_) => Self::unknown("The gate's read of it ended in an error."),
            ReadResult::Failed => Self::unknown("The gate could not read it."),
            ReadResult::TimedOut => Self::unknown("The gate's read of it took too long."),
        }
    }

    pub fn from_file(file: LocalFile) -> Self {
        match file {
            LocalFile::Content(bytes) => {
                // No result guard describes a local file, so the gate looks for well-known keys and tokens itself.
                let found = Self::from_bytes(&bytes);
                let Some(secret) = str::from_utf8(&bytes).ok().and_then(find_secret) else { return found };
                Self { preview: Preview::Unavailable(format!("It exists, but it holds {secret}.")), ..found }
            }
            LocalFile::Large(digest) => Self { preview: too_large(), digest: Some(digest) },
            LocalFile::Missing => Self::absent(),
            LocalFile::NotAFile => Self::not_shown("It is not an ordinary file."),
            LocalFile::Secret => Self::not_shown("It may hold secrets, so the gate does not show it."),
            LocalFile::Unreadable => Self::not_shown("The gate could not open it."),
        }
    }

    fn absent() -> Self {
        Self { preview: Preview::Absent, digest: Some(Digest::of_parts(["absent"])) }
    }

    /// Describes a target of which the gate knows only why it cannot be shown. The dispatch compares that cause.
    fn not_shown(why: &str) -> Self {
        Self { digest: Some(Digest::of_parts(["not shown", why])), ..Self::unknown(why) }
    }

    /// Selects a part of the data. Several matches become one record, in which each is named by its place.
    fn from_part(data: &Value, path: &PathQuery) -> Self {
        match path.locate(data).all().as_slice() {
            [] => Self::not_shown("The gate read it, but the result lacks the part that the policy selects."),
            [only] => Self::from_data(only.node()),
            several => {
                let fields = several.iter().map(|found| {
                    (found.location().to_json_pointer().trim_start_matches('/').to_owned(), found.node().clone())
                });
                Self::from_record(&fields.collect::<Map<_, _>>().into())
            }
        }
    }

    fn from_data(data: &Value) -> Self {
        text_of(data).map_or_else(|| Self::from_record(data), |text| Self::from_bytes(text.as_bytes()))
    }

    fn from_record(data: &Value) -> Self {
        let record = Json::of(data);
        let preview = if record.as_str().len() > MAX_PREVIEW_BYTES { too_large() } else { Preview::Record(record) };
        Self { preview, digest: Some(canonical_digest(data)) }
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let preview = match str::from_utf8(bytes) {
            _ if bytes.len() > MAX_PREVIEW_BYTES => too_large(),
            Ok(text) if !text.contains('\0') => Preview::Text(text.to_owned()),
            Ok(_) | Err(_) => Preview::Unavailable("It exists, but it is not text.".to_owned()),
        };
        Self { preview, digest: Some(Digest::of_parts([b"text".as_slice(), bytes])) }
    }
}

fn too_large() -> Preview {
    Preview::Unavailable(format!("It exists, but it is larger than {} MiB.", MAX_PREVIEW_BYTES >> 20))
}

impl CheckedCall {
    /// Returns the real path of the file that `argument` names. The error is the preview to give if the gate may not
    /// read that file.
    pub(super) fn file_to_preview(&self, argument: &str, policy: &Policy) -> Result<PathBuf, FoundTarget> {
        let unclear = || FoundTarget::not_shown("The gate cannot tell which file this is.");
        let rules = self.tool.iter().flat_map(|tool| &tool.arguments).find(|rules| rules.name == argument);
        let rules = rules.ok_or_else(unclear)?;
        let values = rules.values(self.bindings().args);
        let [value] = values.as_slice() else { return Err(unclear()) };
        let destinations = ValueKind::Path.parse(value, &rules.base).map_err(|_| unclear())?;
        let [destination] = destinations.as_slice() else { return Err(unclear()) };

        // A file that any of the agent's own tools may never use is not shown, even if this tool may change it.
        let forbids = |rules: &ArgumentRules| {
            rules.kind == ValueKind::Path && rules.never.as_ref().is_some_and(|never| never.may_forbid(destination))
        };
        let mut callers_tools = policy.tools().into_iter().filter(|tool| matches!(tool.route, Route::Caller));
        if callers_tools.any(|tool| tool.arguments.iter().any(forbids))
            || self.call.confinement.as_ref().is_some_and(Confinement::names_hidden_file)
        {
            return Err(FoundTarget::from_file(LocalFile::Secret));
        }
        match destination.interpretations() {
            [real, others @ ..] if others.iter().all(|other| other == real) => Ok(PathBuf::from(real)),
            _ => Err(unclear()),
        }
    }
}
