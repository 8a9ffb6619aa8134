# The reusable workflow; docs/ci.md describes it. Its logic is in `ci-toolkit workflow`, which
# reads all inputs from one JSON variable, so that none is ever part of a script.
name: ThreadSanitizer

on:
  workflow_call:
    inputs:
      target:
        description: A shipped recipe, a recipe file or a folder. By default, the project.
        type: string
        default: ""
      python:
        description: The CPython to build, in quotes, such as "3.14".
        type: string
        default: ""
      shards:
        description: How many jobs share the tests.
        type: number
        default: 1
      threads:
        description: Run each test in this many threads at once.
        type: number
        default: 1
      args:
        description: Tests and options for the suite, quoted as in a shell.
        type: string
        default: ""
      suite:
        description: The recipe's suite.
        type: string
        default: default
      source:
        description: NAME=PATH, VERSION, URL or git+URL@REF, one per line.
        type: string
        default: ""
      prebuilt:
        description: Recipes to take as stock wheels, one per line.
        type: string
        default: ""
      with:
        description: Further requirements, one per line.
        type: string
        default: ""
      option:
        description: RECIPE.NAME=VALUE, one per line.
        type: string
        default: ""
      lock:
        description: A lock file of the project. Without one, each run takes the newest versions.
        type: string
        default: ""
      env:
        description: NAME=VALUE for the tests, one per line.
        type: string
        default: ""
      suppressions:
        description: Suppression files, one per line.
        type: string
        default: ""
      baseline:
        description: A report.json whose findings do not fail the run.
        type: string
        default: ""
      repeat:
        description: Run the selection this many times.
        type: number
        default: 1
      timeout:
        description: Seconds per test.
        type: string
        default: ""
      walltime:
        description: When a shard stops and reports. Keep it below GitHub's limit for a job.
        type: string
        default: 5h30m
      max-attempts:
        description: Attempts per test.
        type: string
        default: ""
      container:
        description: Build and test in an image derived from this one.
        type: string
        default: ""
      remote-cache:
        description: A shared cache. The secret cache-token allows writing to it.
        type: string
        default: ""
      runner:
        description: The label of the Linux runner for every job.
        type: string
        default: ubuntu-latest
      working-directory:
        description: The project's folder inside its repository.
        type: string
        default: .
      fetch-depth:
        description: Commits to check out. Use 0 if the version comes from git tags.
        type: number
        default: 1
      artifact:
        description: The name of the report's artifact. Each call in one run needs its own.
        type: string
        default: tsan-report
      toolkit-repository:
        description: Only where job.workflow_repository is empty, as under act.
        type: string
        default: ""
      toolkit-ref:
        description: Only where job.workflow_sha is empty, as under act.
        type: string
        default: ""
    secrets:
      cache-token:
        description: The token of remote-cache. Pull requests never write to that cache.
        required: false
    outputs:
      verdict:
        description: clean, failed or incomplete.
        value: ${{ jobs.report.outputs.verdict }}

permissions: {}

env:
  CI_TOOLKIT_INPUTS: ${{ toJSON(inputs) }}

jobs:
  build:
    name: Build
    runs-on: ${{ inputs.runner }}
    permissions:
      contents: read
    outputs:
      id: ${{ steps.plan.outputs.id }}
      shards: ${{ steps.plan.outputs.shards }}
      cache-key: ${{ steps.plan.outputs.cache-key }}
    steps:
      - name: Check out the toolkit
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.toolkit-repository || job.workflow_repository }}
          ref: ${{ inputs.toolkit-ref || job.workflow_sha || 'the-input-toolkit-ref-is-needed' }}
          path: toolkit
          persist-credentials: false
      - uses: ./toolkit/.github/actions/install
      - name: Check out the project
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          submodules: recursive
          fetch-depth: ${{ inputs.fetch-depth }}
          persist-credentials: false
      - name: Pin versions and compute the cache key
        id: plan
        run: '"$RUNNER_TEMP/toolkit/bin/ci-toolkit" workflow plan'
      - name: Restore builds
        id: cache
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-cache
          key: ${{ steps.plan.outputs.cache-key }}
          restore-keys: ${{ steps.plan.outputs.cache-prefixes }}
      - name: Restore the last run's durations
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-durations
          key: ci-toolkit-durations-${{ steps.plan.outputs.id }}-${{ github.run_id }}
          restore-keys: ci-toolkit-durations-${{ steps.plan.outputs.id }}-
      - name: Build
        id: build
        run: '"$RUNNER_TEMP/toolkit/bin/ci-toolkit" workflow build'
        env:
          # The caller passes this secret in, and a calling job cannot have an environment.
          CI_TOOLKIT_CACHE_TOKEN: ${{ secrets.cache-token }} # zizmor: ignore[secrets-outside-env]
          CI_TOOLKIT_CACHE_KEY: ${{ steps.plan.outputs.cache-key }}
      - name: Save builds
        if: always() && steps.build.outputs.save-as && steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-cache
          key: ${{ steps.build.outputs.save-as }}
      - name: Hand the pins and durations to the shards
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ci-toolkit-${{ steps.plan.outputs.id }}-plan
          path: ${{ runner.temp }}/plan
          overwrite: true
          if-no-files-found: error

  test:
    name: Shard ${{ matrix.shard }}
    needs: build
    runs-on: ${{ inputs.runner }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.build.outputs.shards || '[1]') }}
    steps:
      - name: Check out the toolkit
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.toolkit-repository || job.workflow_repository }}
          ref: ${{ inputs.toolkit-ref || job.workflow_sha || 'the-input-toolkit-ref-is-needed' }}
          path: toolkit
          persist-credentials: false
      - uses: ./toolkit/.github/actions/install
      - name: Check out the project
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          submodules: recursive
          fetch-depth: ${{ inputs.fetch-depth }}
          persist-credentials: false
      - name: Fetch the pins and durations
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ci-toolkit-${{ needs.build.outputs.id }}-plan
          path: ${{ runner.temp }}/plan
      - name: Restore builds
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-cache
          key: ${{ needs.build.outputs.cache-key }}
      - name: Test
        run: '"$RUNNER_TEMP/toolkit/bin/ci-toolkit" workflow test'
        env:
          CI_TOOLKIT_SHARD: ${{ matrix.shard }}
      - name: Hand the results to the report
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ci-toolkit-${{ needs.build.outputs.id }}-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard
          overwrite: true

  report:
    name: Report
    needs: [build, test]
    if: always()
    runs-on: ${{ inputs.runner }}
    permissions:
      contents: read
    outputs:
      verdict: ${{ steps.report.outputs.verdict }}
    steps:
      - name: Check out the toolkit
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.toolkit-repository || job.workflow_repository }}
          ref: ${{ inputs.toolkit-ref || job.workflow_sha || 'the-input-toolkit-ref-is-needed' }}
          path: toolkit
          persist-credentials: false
      - uses: ./toolkit/.github/actions/install
      - name: Check out the baseline
        if: inputs.baseline != ''
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          persist-credentials: false
      - name: Fetch the shards' results
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ci-toolkit-${{ needs.build.outputs.id }}-shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge and decide
        id: report
        if: always()
        run: '"$RUNNER_TEMP/toolkit/bin/ci-toolkit" workflow report'
        env:
          CI_TOOLKIT_BUILD_RESULT: ${{ needs.build.result }}
          CI_TOOLKIT_TEST_RESULT: ${{ needs.test.result }}
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.artifact }}
          path: ${{ runner.temp }}/report
          overwrite: true
      - name: Save durations for the next run
        if: always() && steps.report.outputs.has-durations == 'true'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-durations
          key: ci-toolkit-durations-${{ needs.build.outputs.id }}-${{ github.run_id }}-${{ github.run_attempt }}
