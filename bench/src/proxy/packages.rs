//! Makes up the packages of an npm registry. They form a tree, so that installing the first installs them all.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use axum::body::Bytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Map, json};
use sha2::{Digest, Sha512};

const DEPENDENCIES_EACH: usize = 5;
const CODE_FILES: [&str; 5] = ["index.js", "lib/parse.js", "lib/print.js", "lib/errors.js", "lib/options.js"];
const FUNCTIONS_PER_FILE: usize = 80;
const TAR_BLOCK_BYTES: usize = 512;

pub struct RegistryFile {
    pub media_type: &'static str,
    pub content: Bytes,
}

pub fn name(number: usize) -> String {
    format!("mock-package-{number}")
}

/// Returns the description and the archive of each package, by their paths under `url`.
pub fn registry(url: &str, count: usize) -> Result<HashMap<String, RegistryFile>> {
    let mut files = HashMap::new();
    for number in 0..count {
        let needed = (1..=DEPENDENCIES_EACH).map(|child| number * DEPENDENCIES_EACH + child).filter(|it| *it < count);
        let dependencies = Map::from_iter(needed.map(|child| (name(child), "^1.0.0".into())));
        let name = name(number);
        let manifest = json!({ "name": name, "version": "1.0.0", "dependencies": dependencies });
        let (archive, path) = (archive(&manifest.to_string(), number)?, format!("/{name}/-/{name}-1.0.0.tgz"));

        let integrity = format!("sha512-{}", STANDARD.encode(Sha512::digest(&archive)));
        let dist = json!({ "tarball": format!("{url}{path}"), "integrity": integrity });
        let version = json!({ "name": name, "version": "1.0.0", "dependencies": dependencies, "dist": dist });
        let described = json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
        let content = described.to_string().into();
        files.insert(format!("/{name}"), RegistryFile { media_type: "application/json", content });
        files.insert(path, RegistryFile { media_type: "application/octet-stream", content: archive.into() });
    }
    Ok(files)
}

fn archive(manifest: &str, number: usize) -> Result<Vec<u8>> {
    let function = |line| format!("exports.step{line} = (value) => value * {line} + {number};\n");
    let code = String::from_iter((0..FUNCTIONS_PER_FILE).map(function));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    for (path, content) in [("package.json", manifest)].into_iter().chain(CODE_FILES.map(|path| (path, &*code))) {
        gzip.write_all(&padded(tar_header(&format!("package/{path}"), content.len()).as_bytes()))?;
        gzip.write_all(&padded(content.as_bytes()))?;
    }
    gzip.write_all(&[0; 2 * TAR_BLOCK_BYTES])?;
    Ok(gzip.finish()?)
}

/// Returns the header of a plain file: its name, mode, owner, group, size, time, checksum and type.
fn tar_header(path: &str, bytes: usize) -> String {
    let fields = format!("{path:\0<100}{:07o}\0{:07o}\0{:07o}\0{bytes:011o}\0{:011o}\0", 0o644, 0, 0, 0);
    // The checksum is the sum of the header's bytes, with spaces in its own place.
    let checksum: u32 = format!("{fields}{:8}0", "").bytes().map(u32::from).sum();
    format!("{fields}{checksum:06o}\0 0")
}

fn padded(content: &[u8]) -> Vec<u8> {
    let mut blocks = content.to_vec();
    blocks.resize(content.len().next_multiple_of(TAR_BLOCK_BYTES), 0);
    blocks
}
