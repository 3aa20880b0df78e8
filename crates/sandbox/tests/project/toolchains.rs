//! Tests which toolchains, settings and variables reach the sandbox.

use std::collections::BTreeMap;

use trainstop_sandbox::project::find_toolchains;

use crate::harness::Machine;

#[test]
fn toolchains_are_found_without_their_credentials_or_anything_else() {
    let mut machine = Machine::new();
    let folders =
        ".cargo/bin .pyenv/shims .nvm/versions/node/v22/bin .local/bin conda/envs/a/bin .local/share/pnpm bin missing";
    machine.outside(&format!(
        "cd; mkdir -p {folders} .rustup conda/conda-meta conda/envs/a/conda-meta .local/share/pnpm/store tools
        mkdir -p .local/share/pipx/venvs/ruff/bin .nvm/versions/node/v22/etc; rmdir missing
        for f in .local/share/pipx/venvs/ruff/bin/ruff tools/one .local/share/pnpm/pnpm; do
            echo 'echo ok' > $f; chmod +x $f
        done
        for f in .cargo/credentials.toml .nvm/versions/node/v22/etc/npmrc conda/.condarc tools/notes bin/script; do
            echo token=made-up > $f
        done
        ln -s ~/.local/share/pipx/venvs/ruff/bin/ruff ../../tools/one ../../tools/notes ~ .local/bin 2> /dev/null"
    ));
    let path =
        std::env::join_paths(folders.split(' ').map(|folder| machine.home.join(folder)).chain(["/usr/bin".into()]))
            .unwrap();
    machine.read = find_toolchains(&path, &machine.home);
    let found = Vec::from_iter(machine.read.iter().map(|it| it.strip_prefix(&machine.home).unwrap().to_str().unwrap()));
    let expected =
        ".cargo/bin .local/bin .local/share/pipx/venvs .local/share/pnpm/pnpm .nvm .pyenv .rustup conda tools/one";
    assert_eq!(found.join(" "), expected);

    let mut conversation = machine.converse();
    conversation.host_variables = vec![("PATH".into(), path)];
    let outcome = conversation
        .run("ruff; one; pnpm; ! grep -rs made-up ~; mkdir ~/.cargo/registry; ! touch ~/.pyenv/x 2> /dev/null");
    assert_eq!((&*outcome.output, &*outcome.notes), ("ok\nok\nok", ""));
}

#[test]
fn a_missing_or_linked_toolchain_does_not_stop_the_sandbox() {
    let mut machine = Machine::new();
    machine.outside(
        "mkdir -p ~/disk/nvm ~/private; touch ~/disk/nvm/x ~/private/y; ln -s disk/nvm ~/.nvm; ln -s ~/private link",
    );
    machine.read = vec!["~/.nvm".into(), "~/.missing".into(), machine.app.join("link")];
    let outcome = machine.converse().run("test -e ~/.nvm/x; test ! -e link/y");
    assert!(outcome.notes.contains("a link that a command could have made"), "{outcome:?}");
}

#[test]
fn mirrors_carry_over_without_their_secrets() {
    let machine = Machine::new();
    machine.outside(
        r#"cd; mkdir -p .cargo .config/pip
        printf '%s\n' registry=https://me:made-up@npm.example/ @a:registry=https://a.example/ \
            //npm.example/:_authToken=made-up @b:registry=https://b.example/madeup0123456789madeup0123/ > .npmrc
        printf '%s\n' '[global]' 'index-url = https://made-up@pypi.example/simple' \
            'proxy = http://a:made-up@p' > .config/pip/pip.conf
        printf '%s\n' '[source.crates-io]' 'replace-with = "m"' '[registries.m]' \
            'index = "sparse+https://c.example/" # made-up' 'token = "made-up"' \
            '[env]' 'KEY = "made-up"' > .cargo/config.toml"#,
    );
    let expected = r#"registry=https://npm.example/
        @a:registry=https://a.example/
        [global]
        index-url = https://pypi.example/simple
        [source.crates-io]
        replace-with = "m"
        [registries.m]
        index = "sparse+https://c.example/""#;
    let outcome = machine.converse().run("cd; cat .npmrc .config/pip/pip.conf .cargo/config.toml");
    assert_eq!(outcome.output, expected.replace("        ", ""));
}

#[test]
fn a_command_gets_what_builds_need_and_no_secret() {
    let machine = Machine::new();
    let venv = format!("VIRTUAL_ENV={}/.venv", machine.app.display());
    let kept = [
        "NODE_ENV=test",
        "RAILS_ENV=test",
        &venv,
        "RUSTFLAGS=-D warnings",
        "MY_FEATURE=1",
        "MY_SDK=/usr",
        "GIT_AUTHOR_NAME=Bo",
    ];
    let dropped = "ANTHROPIC_API_KEY=made-up CLAUDE_CODE_MESSAGING_SOCKET=/tmp/s TRAINSTOP_TOKEN=made-up \
        TRAINSTOP_DEBUG=1 SSH_AUTH_SOCK=/tmp/agent DATABASE_URL=postgres://a:made-up@db UNKNOWN=made-up PIN=1234 \
        NODE_AUTH_TOKEN=made-up CARGO_REGISTRIES_X_TOKEN=made-up npm_config__auth=made-up \
        BUNDLE_GEMS__EXAMPLE__COM=a:made-up BASE64=/made-up JAVA_TOOL_OPTIONS=-Dhttp.proxyPassword=made-up \
        ALL_PROXY=http://a:made-up@p CARGO_HOME=/usr/local/cargo TMPDIR=/run/x";
    let changed =
        ["HTTPS_PROXY=http://a:made-up@p", "PIP_INDEX_URL=https://a:made-up@pypi.example/simple", "PATH=/usr/bin"];
    let split = |pair: &str| pair.split_once('=').map(|(name, value)| (name.into(), value.into())).unwrap();
    let host = Vec::from_iter(kept.into_iter().chain(dropped.split_whitespace()).chain(changed).map(split));
    let inside = machine.layout(&machine.app, "first").environment(&host, vec![split("FROM_POLICY=given")]);
    let inside = BTreeMap::from_iter(inside);
    let set = [
        "FROM_POLICY=given",
        "HTTPS_PROXY=http://127.0.0.1:7411",
        "PIP_INDEX_URL=https://pypi.example/simple",
        "PATH=/run/trainstop/bin:/usr/bin:/run/trainstop/host-bin",
    ];
    for (name, value) in kept.into_iter().chain(set).map(split) {
        assert_eq!(inside.get(&name), Some(&value), "{name:?}");
    }
    for (name, _) in dropped.split_whitespace().map(split) {
        assert_eq!(inside.get(&name), None, "{name:?}");
    }
}
