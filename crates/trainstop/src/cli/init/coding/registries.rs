//! Lists the public package registries, and finds those that the user or the project has configured.

use std::path::{Path, PathBuf};

use url::Url;

use super::upstreams::{FoundServer, ServerRole};
use crate::cli::init::changes::read_if_present;

/// Each public registry's name in the policy, its address, and the kind of package manager that uses it.
const PUBLIC_REGISTRIES: [(&str, &str, Option<&str>); 20] = [
    ("npm", "registry.npmjs.org", Some("npm")),
    ("yarn", "registry.yarnpkg.com", Some("npm")),
    ("pypi", "pypi.org", Some("pypi")),
    ("pypi_files", "files.pythonhosted.org", Some("pypi")),
    ("crates", "crates.io", Some("cargo")),
    ("crates_index", "index.crates.io", Some("cargo")),
    ("crates_files", "static.crates.io", Some("cargo")),
    ("go", "proxy.golang.org", Some("go")),
    ("go_sums", "sum.golang.org", Some("go")),
    ("go_files", "storage.googleapis.com/proxy-golang-org-prod", None),
    ("maven", "repo.maven.apache.org", None),
    ("maven_central", "repo1.maven.org", None),
    ("gradle_plugins", "plugins.gradle.org", None),
    ("gradle_files", "plugins-artifacts.gradle.org", None),
    ("rubygems", "rubygems.org", None),
    ("rubygems_index", "index.rubygems.org", None),
    ("nuget", "api.nuget.org", None),
    ("packagist", "repo.packagist.org", None),
    ("hex", "repo.hex.pm", None),
    ("jsr", "jsr.io", None),
];
const MAX_REGISTRIES_OF_KIND: usize = 16;

/// The places in which one kind of package manager is told about its registries. Each list is separated by spaces.
struct PackageManager {
    kind: &'static str,
    url_variables: &'static str,
    /// The variables that name a file of certificate authorities, the strongest first.
    ca_variables: &'static str,
    /// The variables that name a settings file, or a folder that has a `config.toml`.
    file_variables: &'static str,
    /// The user's settings files. A relative path starts at the home folder.
    user_files: &'static str,
    project_files: &'static str,
    url_keys: &'static str,
    ca_key: &'static str,
    /// The end of an index's URL, which is left out because the packages' files lie beside the index.
    index_folder: &'static str,
}

const PACKAGE_MANAGERS: [PackageManager; 4] = [
    PackageManager {
        kind: "npm",
        url_variables: "NPM_CONFIG_REGISTRY npm_config_registry YARN_REGISTRY YARN_NPM_REGISTRY_SERVER",
        ca_variables: "NPM_CONFIG_CAFILE npm_config_cafile",
        file_variables: "NPM_CONFIG_USERCONFIG npm_config_userconfig",
        user_files: ".npmrc .yarnrc .yarnrc.yml",
        project_files: ".npmrc .yarnrc .yarnrc.yml",
        url_keys: "registry npmRegistryServer",
        ca_key: "cafile",
        index_folder: "",
    },
    PackageManager {
        kind: "pypi",
        url_variables: "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL",
        ca_variables: "PIP_CERT REQUESTS_CA_BUNDLE",
        file_variables: "PIP_CONFIG_FILE",
        user_files: ".config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml /etc/pip.conf",
        project_files: "pip.conf uv.toml",
        url_keys: "index-url extra-index-url url",
        ca_key: "cert",
        index_folder: "/simple",
    },
    PackageManager {
        kind: "cargo",
        url_variables: "",
        ca_variables: "CARGO_HTTP_CAINFO",
        file_variables: "CARGO_HOME",
        user_files: ".cargo/config.toml .cargo/config",
        project_files: ".cargo/config.toml .cargo/config",
        url_keys: "registry index",
        ca_key: "cainfo",
        index_folder: "/index",
    },
    PackageManager {
        kind: "go",
        url_variables: "GOPROXY",
        ca_variables: "",
        file_variables: "GOENV",
        user_files: ".config/go/env",
        project_files: "",
        url_keys: "GOPROXY",
        ca_key: "",
        index_folder: "",
    },
];

/// The registries that `init` has found.
#[derive(Default)]
pub struct FoundRegistries {
    pub public: Vec<FoundServer>,
    pub configured: Vec<FoundServer>,
    /// The base URLs of the configured registries to which the user logs in.
    pub with_login: Vec<String>,
}

pub fn find(home: &Path, project: Option<&Path>) -> FoundRegistries {
    let mut found = FoundRegistries::default();
    found.public.extend(PUBLIC_REGISTRIES.map(|(name, address, kind)| FoundServer {
        name: name.to_owned(),
        base_url: format!("https://{address}"),
        ca: None,
        role: ServerRole::Downloads(kind),
        named_by: None,
    }));
    for manager in &PACKAGE_MANAGERS {
        manager.add_registries(home, project, &mut found);
    }
    found
}

impl PackageManager {
    fn add_registries(&self, home: &Path, project: Option<&Path>, found: &mut FoundRegistries) {
        let read = |path: PathBuf| read_if_present(&path).ok().flatten().unwrap_or_default();
        let named = values_of(self.file_variables).map(PathBuf::from);
        let named = named.map(|path| if path.is_dir() { path.join("config.toml") } else { path });
        let own = Vec::from_iter(named.chain(self.user_files.split(' ').map(|name| home.join(name))).map(read));

        // An agent could have chosen a file of authorities that the project names or holds, so no such file is used.
        let is_usable = |ca: &String| {
            ca.starts_with('/') && Path::new(ca).is_file() && project.is_none_or(|it| !Path::new(ca).starts_with(it))
        };
        let in_files = own.iter().flat_map(|text| values_in(text, self.ca_key));
        let ca = values_of(self.ca_variables).chain(in_files).find(is_usable);
        for server in &mut found.public {
            if matches!(server.role, ServerRole::Downloads(Some(kind)) if kind == self.kind) {
                server.ca.clone_from(&ca);
            }
        }
        // Node adds these authorities to the usual ones, so they are not those of the public registries.
        let ca = ca.or_else(|| values_of("NODE_EXTRA_CA_CERTS").filter(|_| self.kind == "npm").find(is_usable));

        let of_cargo = std::env::vars_os().filter_map(|(name, value)| {
            let is_index = name.to_str()?.starts_with("CARGO_REGISTRIES_") && name.to_str()?.ends_with("_INDEX");
            value.into_string().ok().filter(|_| is_index && self.kind == "cargo")
        });
        let in_files = own.iter().flat_map(|text| values_in(text, self.url_keys));
        let mut values =
            Vec::from_iter(values_of(self.url_variables).chain(of_cargo).chain(in_files).map(|it| (it, None)));
        for name in self.project_files.split_whitespace() {
            let text = project.map(|project| read(project.join(name))).unwrap_or_default();
            values.extend(values_in(&text, self.url_keys).into_iter().map(|value| (value, Some(name))));
        }
        let urls = values.iter().flat_map(|(value, file)| self.urls_in(value).map(move |url| (url, *file)));
        for (url, file) in urls.take(MAX_REGISTRIES_OF_KIND) {
            let mut server = FoundServer::at(&url, ServerRole::Downloads(Some(self.kind)));
            server.name = format!("{}_{}", self.kind, server.name);
            server.base_url = server.base_url.strip_suffix(self.index_folder).unwrap_or(&server.base_url).to_owned();
            (server.ca, server.named_by) = (ca.clone().filter(|_| url.scheme() == "https"), file.map(str::to_owned));
            if found.public.iter().chain(&found.configured).any(|other| other.base_url == server.base_url) {
                continue;
            }
            // npm keeps a registry's token under a key such as `//host/:_authToken`.
            let npm_key = format!("//{}", url.host_str().unwrap_or_default());
            let has_npm_token = own.iter().flat_map(|text| text.lines()).any(|line| line.starts_with(&npm_key));
            if !url.username().is_empty() || url.password().is_some() || has_npm_token {
                found.with_login.push(server.base_url.clone());
            }
            found.configured.push(server);
        }
    }

    /// Returns the HTTP URLs in a setting's value. Cargo's other URLs are those of git repositories.
    fn urls_in<'a>(&'a self, value: &'a str) -> impl Iterator<Item = Url> + 'a {
        let words = value.split([' ', ',', '|', '"', '\'', '[', ']']);
        let words =
            words.filter_map(|word| if self.kind == "cargo" { word.strip_prefix("sparse+") } else { Some(word) });
        // Some registries put the user's token in the path, and it must not reach the policy.
        let may_be_token = |segment: &str| segment.len() >= 16 && segment.contains(|it: char| it.is_ascii_digit());
        words.filter_map(|word| Url::parse(word).ok()).filter(move |url| {
            ["http", "https"].contains(&url.scheme()) && !url.path().split(['/', '-']).any(may_be_token)
        })
    }
}

fn values_of(variables: &str) -> impl Iterator<Item = String> {
    variables.split_whitespace().filter_map(|name| std::env::var(name).ok())
}

/// Returns the values that any of the `keys` have in the text of an INI, TOML or YAML file. An indented line that is
/// only a URL continues the value above it, as in `pip.conf`.
fn values_in(text: &str, keys: &str) -> Vec<String> {
    let (mut values, mut is_wanted) = (Vec::new(), false);
    for line in text.lines().filter_map(|line| line.split(" #").next()) {
        let (key, value) = match line.trim() {
            url if line.starts_with([' ', '\t']) && url.trim_start_matches('"').starts_with("http") && is_wanted => {
                (None, url)
            }
            line => line.split_once(['=', ' ']).map_or((Some(line), ""), |(key, value)| (Some(key), value)),
        };
        if let Some(key) = key {
            // npm names a scope's registry as `@scope:registry`.
            let key = key.trim_matches(['"', ':']).rsplit(':').next().unwrap_or_default().replace('_', "-");
            // TOML may put the key in a table on the same line, as in `name = { index = "…" }`.
            is_wanted = keys.split_whitespace().any(|it| it == key || value.contains(&format!("{{ {it} =")));
        }
        if is_wanted {
            values.push(value.trim_matches([' ', '=', '"', '\'']).to_owned());
        }
    }
    values
}
