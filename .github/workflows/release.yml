# Builds what a release consists of, and for a tag attaches it to a draft. Each step also runs on a PC: see docs/building.md.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
env:
  VCPKG_ROOT: ${{ github.workspace }}/build-vcpkg

jobs:
  android:
    runs-on: ubuntu-24.04 # which has the NDK, a JDK and Kotlin
    steps:
      - uses: actions/checkout@v5
      - run: scripts/fetch-toolchain.sh vcpkg "$VCPKG_ROOT"
      - run: make aar
      - run: tar -cf runner.tar build-android/hexcast-run build-android/vcpkg_installed/*/share/*/copyright
      - run: tar -czf hexcast-android-maven.tar.gz -C build-android maven
      - uses: actions/upload-artifact@v4
        with: { name: runner, path: runner.tar }
      - uses: actions/upload-artifact@v4
        with: { name: release-android, path: hexcast-android-maven.tar.gz }

  linux:
    needs: android
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends git make ca-certificates
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: { name: runner }
      - run: tar -xf runner.tar
      - run: make dist
      - uses: actions/upload-artifact@v4
        with: { name: "release-${{ matrix.machine }}", path: dist/*.whl }

  windows:
    needs: android
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: { name: runner }
      - run: tar -xf runner.tar
      - run: scripts/fetch-toolchain.sh vcpkg "$VCPKG_ROOT"
      - run: scripts/fetch-toolchain.sh llvm-mingw build-llvm-mingw
      - run: PATH=$PATH:$PWD/build-llvm-mingw/bin make dist-windows
      - uses: actions/upload-artifact@v4
        with: { name: release-windows, path: dist/*.whl }

  draft:
    if: github.ref_type == 'tag'
    needs: [linux, windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: { pattern: release-*, path: files, merge-multiple: true }
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --notes "See CHANGELOG.md." files/*
        env:
          GH_TOKEN: ${{ github.token }}
