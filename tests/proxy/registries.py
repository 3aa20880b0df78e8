"""The pages of mock npm, PyPI and cargo registries. Each registry has a package that depends on a second one."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile


def npm_pages(url):
    packages = {
        "@acme/greeter": ({"word": "1.0.0"}, 'module.exports = require("word") + " from npm";'),
        "word": ({}, 'module.exports = "Hello";'),
    }
    advisory = {"id": 1, "title": "Too cheerful", "severity": "low", "vulnerable_versions": "<2.0.0", "url": url}
    pages = {"/-/npm/v1/security/advisories/bulk": {"word": [advisory]}}
    for name, (dependencies, code) in packages.items():
        manifest = {"name": name, "version": "1.0.0", "dependencies": dependencies}
        path = f"/{name}/-/{name.split('/')[-1]}-1.0.0.tgz"
        pages[path] = tarball({"package/package.json": json.dumps(manifest), "package/index.js": code})
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(pages[path]).digest()).decode()
        versions = {"1.0.0": manifest | {"dist": {"tarball": url + path, "integrity": integrity}}}
        pages["/" + name.replace("/", "%2F")] = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return pages


def pypi_pages():
    packages = {
        "greeter": ("Requires-Dist: word\n", 'import word; print(word.WORD, "from pip")'),
        "word": ("", 'WORD = "Hello"'),
    }
    pages = {}
    for name, (requirements, code) in packages.items():
        wheel, info = io.BytesIO(), f"{name}-1.0.dist-info"
        with zipfile.ZipFile(wheel, "w") as files:
            files.writestr(f"{name}.py", code)
            files.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requirements}")
            files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            files.writestr(f"{info}/RECORD", "")
        digest, file = hashlib.sha256(wheel.getvalue()).hexdigest(), f"{name}-1.0-py3-none-any.whl"
        path = f"/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{file}"
        pages |= {path: wheel.getvalue(), f"/simple/{name}/": f'<a href="{path}#sha256={digest}">{file}</a>'}
    return pages


def cargo_pages(url):
    word = f'word = {{ version = "1", registry-index = "sparse+{url}/" }}'
    crates = {
        "greeter": (word, "main.rs", 'fn main() { println!("{} from cargo", word::WORD) }'),
        "word": ("", "lib.rs", 'pub const WORD: &str = "Hello";'),
    }
    pages = {"/config.json": {"dl": f"{url}/api/v1/crates"}}
    for name, (dependency, file, code) in crates.items():
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\n{dependency}'
        crate = tarball({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/{file}": code})
        needs = [{"name": "word", "req": "1", "features": [], "optional": False, "default_features": True}]
        entry = {"name": name, "vers": "1.0.0", "deps": needs if dependency else [], "features": {}}
        pages[f"/{name[:2]}/{name[2:4]}/{name}"] = entry | {"cksum": hashlib.sha256(crate).hexdigest()}
        pages[f"/api/v1/crates/{name}/1.0.0/download"] = crate
    return pages


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()
