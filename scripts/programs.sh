# shellcheck shell=bash
# Functions with which the test scripts install programs. Each one from conda-forge gets a folder under
# target/programs, which the scripts share. Source this file from the repository's root.
programs=$PWD/target/programs

# Installs a package in $programs/PACKAGE, unless that version is there already. Usage: conda_install PACKAGE VERSION
conda_install() {
  compgen -G "$programs/$1/conda-meta/$1-$2[.-]*" > /dev/null && return
  if ! command -v micromamba > /dev/null; then
    echo "These tests need $1 $2. Put it on the PATH, or micromamba, which installs it from conda-forge." >&2
    exit 1
  fi
  rm -rf "${programs:?}/$1"
  micromamba create --quiet --yes --prefix "$programs/$1" --override-channels -c conda-forge "$1=$2"
}

# Puts Node on the PATH, unless the one there is recent enough to follow the proxy variables, as 22.21 and 24.5 are.
use_recent_node() {
  node --use-env-proxy --eval '' 2> /dev/null && return
  conda_install nodejs 22.22
  export PATH=$programs/nodejs/bin:$PATH
}

# Installs maturin, uv and pipx from PyPI in $wheel_tools, unless the pinned versions are there already.
wheel_tools=$PWD/target/wheel-tools
install_wheel_tools() {
  cmp -s scripts/wheel-tools.txt "$wheel_tools/installed" && return
  python3 -m venv --clear "$wheel_tools"
  "$wheel_tools/bin/pip" install --quiet --disable-pip-version-check -r scripts/wheel-tools.txt
  cp scripts/wheel-tools.txt "$wheel_tools/installed"
}
