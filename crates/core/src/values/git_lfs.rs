//! Recognizes the requests of Git LFS, which keeps a repository's large files.

use serde_json::Value;

use crate::base::json;

pub const LFS_MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
/// The deepest nesting of a request's JSON.
const MAX_JSON_DEPTH: usize = 4;

/// Returns whether the path is one at which a forge serves LFS. GitLab keeps the files apart from the API.
pub fn is_lfs_path(path: &str) -> bool {
    path.contains("/info/lfs/") || path.contains("/gitlab-lfs/objects/")
}

/// Returns whether a POST only asks where some files can be downloaded, or which files are locked.
pub fn is_lfs_read(path: &str, body: &str) -> bool {
    let has_only = |keys: &[&str]| {
        let request = json::parse(body.as_bytes(), MAX_JSON_DEPTH).ok()?;
        request.as_object()?.keys().all(|key| keys.contains(&key.as_str())).then_some(request)
    };
    if path.ends_with("/info/lfs/objects/batch") {
        let batch = has_only(&["operation", "objects", "transfers", "ref", "hash_algo"]);
        return batch.is_some_and(|batch| batch.get("operation").and_then(Value::as_str) == Some("download"));
    }
    path.ends_with("/info/lfs/locks/verify") && has_only(&["ref", "cursor", "limit"]).is_some()
}
