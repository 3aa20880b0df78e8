//! Names the folders that a build or a package manager fills, and can fill again.
//!
//! A name such as `build` proves nothing, since many projects keep scripts there. A snapshot leaves such a folder out
//! only if a tool has marked it, or if git ignores it and it is large. It always keeps the files that git tracks.

/// The folders that only a tool writes, so that the name alone is enough.
const TOOL_FOLDERS: &[&str] = &[
    ".angular",
    ".dart_tool",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".nox",
    ".nuxt",
    ".parcel-cache",
    ".pnpm-store",
    ".pytest_cache",
    ".ruff_cache",
    ".stack-work",
    ".svelte-kit",
    ".tox",
    ".turbo",
    ".venv",
    ".zig-cache",
    "__pycache__",
    "dist-newstyle",
    "node_modules",
];

/// The folders that usually hold a build's output, but whose names people also give to their own work.
const OUTPUT_FOLDERS: &[&str] = &[".build", "_build", "build", "dist", "obj", "target", "venv", "zig-out"];

/// The files with which a tool marks a folder as its own. Cargo writes the first, and Python's `venv` the second.
pub const BUILD_FOLDER_MARKERS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];

/// Returns whether a folder with this name may be a build folder.
pub fn is_build_folder_name(name: &[u8]) -> bool {
    is_tool_folder_name(name) || OUTPUT_FOLDERS.iter().any(|known| known.as_bytes() == name)
}

/// Returns whether a folder with this name is written only by a tool.
pub fn is_tool_folder_name(name: &[u8]) -> bool {
    TOOL_FOLDERS.iter().any(|known| known.as_bytes() == name)
}
