# Builds and tests the wheels. For a version's tag, it also publishes them on PyPI. See docs/installing.md.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  python-package:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Build the Python package alone, for platforms that have no binary
        run: python3 -m pip wheel --no-deps --wheel-dir dist ./sdk/python
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/trainstop-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-python
          path: dist/*.whl
          if-no-files-found: error

  program:
    needs: python-package
    strategy:
      fail-fast: false
      matrix:
        # Each wheel is built on its own kind of machine, so that it can be tested there.
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: v1.17.3
          rust-toolchain: "1.95"
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --profile dist --locked --out dist
      - name: Play the demo with pipx and uv
        run: scripts/test-wheel dist/*.whl
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [python-package, program]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: pypi
    permissions:
      # PyPI trusts this job's identity, so no token is stored.
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
