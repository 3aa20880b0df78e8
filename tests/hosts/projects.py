"""Three small projects, in Rust, Node and Python. Each has a dependency to install, a test that fails until one line is
changed, and a development server."""

from typing import NamedTuple


class Sample(NamedTuple):
    files: dict[str, str]
    install: str
    test: str
    # The file to change, its wrong line and the right one.
    fix: tuple[str, str, str]
    # The command that serves the greeting on the port in `PORT`.
    serve: str


RUST = Sample(
    files={
        ".gitignore": "/target\n",
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/main.rs": """use std::io::{Read, Write};

const NAME: &str = "nobody";

fn greeting() -> String {
    format!("{}, {NAME}", word::WORD)
}

fn main() -> std::io::Result<()> {
    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap());
    for client in std::net::TcpListener::bind(address)?.incoming() {
        let mut client = client?;
        if client.read(&mut [0; 4096])? > 0 {
            write!(client, "HTTP/1.0 200 OK\\r\\n\\r\\n{}", greeting())?;
        }
    }
    Ok(())
}

#[test]
fn greets() {
    assert_eq!(greeting(), "Hello, world");
}
""",
    },
    install="cargo add word && cargo fetch",
    test="cargo test",
    fix=("src/main.rs", 'const NAME: &str = "nobody";', 'const NAME: &str = "world";'),
    serve="cargo run",
)

NODE = Sample(
    files={
        ".gitignore": "node_modules\n",
        "package.json": '{"name": "app", "scripts": {"test": "node --test", "dev": "node src/server.js"}}\n',
        "src/greeting.js": 'const name = "nobody";\nmodule.exports = `${require("word")}, ${name}`;\n',
        "src/greeting.test.js": 'require("assert").equal(require("./greeting"), "Hello, world");\n',
        "src/server.js": """const answer = (_, response) => response.end(require("./greeting"));
require("http").createServer(answer).listen(process.env.PORT, "127.0.0.1");
""",
    },
    install="npm install word",
    test="npm test",
    fix=("src/greeting.js", 'const name = "nobody";', 'const name = "world";'),
    serve="npm run dev",
)

PYTHON = Sample(
    files={
        ".gitignore": ".venv\n__pycache__\n",
        "src/greeting.py": 'import word\n\nNAME = "nobody"\nGREETING = f"{word.WORD}, {NAME}"\n',
        "src/test_greeting.py": """import unittest
from greeting import GREETING

class Greeting(unittest.TestCase):
    def test_greets(self):
        self.assertEqual(GREETING, "Hello, world")
""",
        "src/server.py": """import os
from wsgiref.simple_server import make_server
from greeting import GREETING

def answer(request, start):
    start("200 OK", [])
    return [GREETING.encode()]

make_server("127.0.0.1", int(os.environ["PORT"]), answer).serve_forever()
""",
    },
    install="python3 -m venv .venv && .venv/bin/pip install word",
    test=".venv/bin/python -B -m unittest discover src",
    fix=("src/greeting.py", 'NAME = "nobody"', 'NAME = "world"'),
    serve=".venv/bin/python src/server.py",
)
