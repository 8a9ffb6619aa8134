# Builds CPython and NumPy for everybody, and publishes them as the files of a release.
# docs/cache.md says how to make that the default.
name: Public cache

on: workflow_dispatch

permissions: {}

concurrency: public-cache

jobs:
  build:
    name: Build on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup && scripts/fill-public-cache "$RUNNER_TEMP/files"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: files-${{ matrix.runner }}
          path: ${{ runner.temp }}/files

  publish:
    name: Publish
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write # to make the release
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: files-*
          merge-multiple: true
          path: files
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag="cache-$GITHUB_RUN_NUMBER"
          address="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$tag"
          scripts/describe-public-cache files "$address" >public.json
          gh release create "$tag" --target "$GITHUB_SHA" --latest=false \
            --notes "Instrumented builds of CPython and NumPy." files/*
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: public.json
          path: public.json
