# For numpy's repository. Replace OWNER, and replace REF with a commit of ci-toolkit.
name: Sanitizers

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tsan:
    strategy:
      fail-fast: false
      matrix:
        sanitizer: [thread, "address,undefined"]
    uses: OWNER/ci-toolkit/.github/workflows/tsan.yml@REF
    permissions:
      contents: read
    with:
      target: numpy
      python: "3.14"
      source: numpy=.
      shards: 4
      sanitizer: ${{ matrix.sanitizer }}
      artifact: report-${{ matrix.sanitizer }}

  # Optional: shows the findings under code scanning. It is here and not in the reusable workflow,
  # which would otherwise need this permission from every caller.
  code-scanning:
    name: Code scanning
    needs: tsan
    if: ${{ !cancelled() && github.event_name == 'push' }}
    strategy:
      fail-fast: false
      matrix:
        sanitizer: [thread, "address,undefined"]
    runs-on: ubuntu-latest
    permissions:
      contents: read
      security-events: write # to upload SARIF
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: report-${{ matrix.sanitizer }}
          path: report
      # A matrix has only one set of outputs, so each verdict is read from its report.
      - id: report
        run: python3 -c 'import json; print("verdict=" + json.load(open("report/report.json"))["verdict"])' >>"$GITHUB_OUTPUT"
      # An incomplete run would close the alerts that it did not reach.
      - if: steps.report.outputs.verdict != 'incomplete'
        uses: github/codeql-action/upload-sarif@5595ccaf912efad79be6eef63a5619ff05969be3 # v4.37.6
        with:
          sarif_file: report/report.sarif
          category: ${{ matrix.sanitizer }}
