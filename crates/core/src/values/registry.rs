//! Knows the requests with which package managers read from their registries.
//!
//! A read can carry data out in its URL. The reads that an install needs have a few fixed shapes, so those pass and any
//! other goes to a reviewer.

use serde_json::Value;

use super::url_path::decoded_segments;
use crate::base::json;
use crate::base::words::words;

/// The length of the longest name, version or file name. It is the limit of most file systems.
const MAX_NAME_BYTES: usize = 255;
/// The largest number of segments in the path of a Go module.
const MAX_MODULE_SEGMENTS: usize = 12;
/// The deepest nesting of an audit's JSON. The older form of an audit holds the whole tree of dependencies.
const MAX_AUDIT_DEPTH: usize = 120;

const NPM_BULK_AUDIT_PATH: &str = "/-/npm/v1/security/advisories/bulk";
const NPM_AUDIT_PATHS: [&str; 3] =
    [NPM_BULK_AUDIT_PATH, "/-/npm/v1/security/audits", "/-/npm/v1/security/audits/quick"];
/// The fields of the older form of an audit. npm 6 sends those of the lock file too.
const NPM_AUDIT_FIELDS: [&str; 10] = [
    "name",
    "version",
    "requires",
    "dependencies",
    "metadata",
    "install",
    "remove",
    "dev",
    "integrity",
    "lockfileVersion",
];
const PYTHON_FILE_ENDINGS: [&str; 7] = [".whl", ".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".egg"];
const GO_CHECKSUM_DATABASES: [&str; 2] = ["sum.golang.org", "sum.golang.google.cn"];
/// The public forges, and the hosts at which well-known projects name their modules. A stranger cannot read the logs of
/// these hosts. A subdomain does not count unless it is listed, since some hosts give subdomains to anyone.
const WELL_KNOWN_GO_HOSTS: &[&str] = &[
    "bitbucket.org",
    "buf.build",
    "cel.dev",
    "cloud.google.com",
    "codeberg.org",
    "connectrpc.com",
    "cuelang.org",
    "dario.cat",
    "entgo.io",
    "filippo.io",
    "git.sr.ht",
    "gitea.com",
    "github.com",
    "gitlab.com",
    "go.etcd.io",
    "go.mongodb.org",
    "go.opencensus.io",
    "go.opentelemetry.io",
    "go.starlark.net",
    "go.temporal.io",
    "go.uber.org",
    "go.yaml.in",
    "go4.org",
    "gocloud.dev",
    "golang.org",
    "gomodules.xyz",
    "gonum.org",
    "google.golang.org",
    "gopkg.in",
    "gorm.io",
    "gotest.tools",
    "helm.sh",
    "honnef.co",
    "k8s.io",
    "modernc.org",
    "mvdan.cc",
    "oras.land",
    "rsc.io",
    "sigs.k8s.io",
];

words! {
    /// A kind of package registry.
    pub enum PackageRegistry {
        Npm = "npm",
        Pypi = "pypi",
        Cargo = "cargo",
        Go = "go",
    }
}

/// What a read from a package registry is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegistryRead {
    /// A read that a package manager makes.
    Usual,
    /// A read with a path or a query that no package manager is known to send.
    Unusual,
    /// A read of a Go module on this host, which is not well known. The registry would ask that host for the module's
    /// path, so whoever runs the host would see the path.
    OfModuleOn(String),
}

impl PackageRegistry {
    /// Classifies a read. `base_path` is the path of the upstream's `base_url`, and `path` is what follows it.
    pub fn classify_read(self, base_path: &str, path: &str, query: &str) -> RegistryRead {
        // npm adds this query when it must not be given a cached answer.
        let is_usual_query = query.is_empty() || self == Self::Npm && query == "write=true";
        let segments = decoded_segments(path.strip_suffix('/').unwrap_or(path)).filter(|_| is_usual_query);
        let Some(segments) = segments else { return RegistryRead::Unusual };
        let segments = Vec::from_iter(segments.iter().map(String::as_str));
        let is_usual = match self {
            _ if segments.is_empty() => true,
            // The slash in the name of a scoped package is sometimes escaped and sometimes not.
            Self::Npm => is_npm_read(&Vec::from_iter(segments.iter().flat_map(|segment| segment.split('/')))),
            Self::Pypi => is_pypi_read(base_path.trim_end_matches('/').rsplit('/').next(), &segments),
            Self::Cargo => is_cargo_read(&segments),
            Self::Go => return classify_go_read(&segments),
        };
        if is_usual { RegistryRead::Usual } else { RegistryRead::Unusual }
    }
}

/// Returns whether a POST is one with which npm, pnpm, yarn or bun asks for the advisories about some packages.
pub fn is_npm_audit(path: &str, query: &str, body: &str) -> bool {
    NPM_AUDIT_PATHS.contains(&path)
        && query.is_empty()
        && json::parse(body.as_bytes(), MAX_AUDIT_DEPTH).is_ok_and(|body| body.is_object())
}

/// Returns whether an audit's body is what a package manager sends to this path: the versions of each package, or in the
/// older form, the tree of dependencies.
pub fn has_shape_of_npm_audit(path: &str, body: &str) -> bool {
    let Ok(Value::Object(fields)) = json::parse(body.as_bytes(), MAX_AUDIT_DEPTH) else { return false };
    if path != NPM_BULK_AUDIT_PATH {
        return fields.keys().all(|key| NPM_AUDIT_FIELDS.contains(&key.as_str()))
            && ["requires", "dependencies"].iter().any(|key| fields.get(*key).is_some_and(Value::is_object));
    }
    fields.iter().all(|(name, versions)| {
        matches!(after_npm_package(&Vec::from_iter(name.split('/'))), Some([]))
            && versions.as_array().is_some_and(|versions| versions.iter().all(|it| it.as_str().is_some_and(is_name)))
    })
}

fn is_npm_read(segments: &[&str]) -> bool {
    let is_tarball = |file: &str| is_name(file) && file.ends_with(".tgz");
    match segments {
        ["-", "ping" | "whoami"] | ["-", "npm", "v1", "keys"] => true,
        ["-", "package", rest @ ..] => matches!(after_npm_package(rest), Some(["dist-tags"])),
        ["-", "npm", "v1", "attestations", scope @ .., release] => {
            let (name, version) = release.split_once('@').unwrap_or_default();
            is_name(version) && matches!(after_npm_package(&[scope, &[name]].concat()), Some([]))
        }
        // GitHub's registry has tarballs at `download/@SCOPE/NAME/VERSION/DIGEST`.
        ["download", scope, name, version, digest] => {
            scope.strip_prefix('@').is_some_and(is_name) && [name, version, digest].iter().all(|part| is_name(part))
        }
        _ => match after_npm_package(segments) {
            Some([]) => true,
            Some([version]) => is_name(version),
            Some(["-", file]) => is_tarball(file),
            // Some registries put the scope or the version before the file's name.
            Some(["-", folder, file]) => is_name(folder.strip_prefix('@').unwrap_or(folder)) && is_tarball(file),
            _ => false,
        },
    }
}

/// Returns what follows the package's name, if `segments` start with a name.
fn after_npm_package<'a>(segments: &'a [&'a str]) -> Option<&'a [&'a str]> {
    match segments {
        [scope, name, rest @ ..] if scope.strip_prefix('@').is_some_and(is_name) && is_name(name) => Some(rest),
        [name, rest @ ..] if *name != "-" && is_name(name) => Some(rest),
        _ => None,
    }
}

/// `end_of_base` is the last segment of the upstream's `base_url`, which may already name the index.
fn is_pypi_read(end_of_base: Option<&str>, segments: &[&str]) -> bool {
    let is_file = |name: &str| {
        let name = name.strip_suffix(".metadata").unwrap_or(name);
        PYTHON_FILE_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    let is_in_index = end_of_base.is_some_and(|name| ["simple", "+simple"].contains(&name));
    let has_usual_shape = match segments {
        ["simple"] | ["simple", _] | ["pypi", _, "json"] | ["pypi", _, _, "json"] => true,
        ["packages" | "files" | "simple", folders @ .., file] => folders.len() <= 3 && is_file(file),
        [name] => is_in_index || is_file(name),
        [_, file] => is_in_index && is_file(file),
        _ => false,
    };
    has_usual_shape && segments.iter().all(|segment| is_name(segment))
}

fn is_cargo_read(segments: &[&str]) -> bool {
    let has_usual_shape = match segments {
        ["api", "v1", "crates", _] | ["api", "v1", "crates", _, _] | ["api", "v1", "crates", _, _, "download"] => true,
        [_, _, "download"] | ["crates" | "dl", _, _, "download"] => true,
        ["crates" | "dl", file] | ["crates" | "dl", _, file] if file.ends_with(".crate") => true,
        ["index", rest @ ..] => is_in_cargo_index(rest),
        _ => is_in_cargo_index(segments),
    };
    has_usual_shape && segments.iter().all(|segment| is_name(segment))
}

/// Returns whether the path is in a sparse index, where a crate's folder follows from the first letters of its name.
fn is_in_cargo_index(segments: &[&str]) -> bool {
    match segments {
        ["config.json"] => true,
        ["1", name] => name.len() == 1,
        ["2", name] => name.len() == 2,
        ["3", first, name] => name.len() == 3 && name.get(..1) == Some(first),
        [first, second, name] => name.get(..2) == Some(first) && name.get(2..4) == Some(second),
        _ => false,
    }
}

fn classify_go_read(segments: &[&str]) -> RegistryRead {
    // A module proxy also passes on requests to the checksum database.
    let segments = match segments {
        ["sumdb", database, rest @ ..] if GO_CHECKSUM_DATABASES.contains(database) => rest,
        _ => segments,
    };
    let is_of_version = |file: &str| {
        file.rsplit_once('.').is_some_and(|(version, kind)| is_name(version) && ["info", "mod", "zip"].contains(&kind))
    };
    let is_tile_number = |part: &&str| {
        let digits = part.strip_prefix('x').unwrap_or(part);
        *part == "data" || digits.strip_suffix(".p").unwrap_or(digits).parse::<u16>().is_ok()
    };
    match segments {
        ["latest" | "supported"] => RegistryRead::Usual,
        ["tile", numbers @ ..] if (3..=9).contains(&numbers.len()) && numbers.iter().all(is_tile_number) => {
            RegistryRead::Usual
        }
        ["lookup", start @ .., last] => match last.split_once('@') {
            Some((name, version)) if is_name(version) => classify_go_module(&[start, &[name]].concat()),
            _ => RegistryRead::Unusual,
        },
        [module @ .., "@latest"] | [module @ .., "@v", "list"] => classify_go_module(module),
        [module @ .., "@v", file] if is_of_version(file) => classify_go_module(module),
        _ => RegistryRead::Unusual,
    }
}

fn classify_go_module(module: &[&str]) -> RegistryRead {
    let is_host = |host: &str| {
        host.contains('.') && host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
    };
    match module.first() {
        _ if module.len() > MAX_MODULE_SEGMENTS || !module.iter().all(|segment| is_name(segment)) => {
            RegistryRead::Unusual
        }
        Some(host) if WELL_KNOWN_GO_HOSTS.contains(host) => RegistryRead::Usual,
        Some(host) if is_host(host) => RegistryRead::OfModuleOn((*host).to_owned()),
        _ => RegistryRead::Unusual,
    }
}

/// Returns whether `text` could be the name of a package, a version or a file. Go writes a capital letter with `!`, and
/// Python a version's epoch.
fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && ![".", ".."].contains(&text)
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+!".contains(&byte))
}
