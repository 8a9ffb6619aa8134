# The reusable workflow; docs/ci.md describes it. Its logic is in `ci-toolkit workflow`, which
# reads all inputs from one JSON variable, so that none is ever part of a script.
name: ThreadSanitizer

on:
  workflow_call:
    inputs:
      # Generated: inputs, by scripts/generate.
      target:
        description: "A shipped recipe, a recipe file or a folder. By default, the project."
        type: string
        default: ""
      args:
        description: "Tests and options for the suite. Quote them as in a shell; nothing is expanded."
        type: string
        default: ""
      python:
        description: "The CPython to build, or an instrumented one that you have. By default 3.13, or a newer one for a project that needs it. Quote it: \"3.14\"."
        type: string
        default: ""
      toolchain:
        description: "The machine's clang, or ours, which is fetched into the cache. By default the machine's, if it is complete."
        type: string
        default: "auto"
      sanitizer:
        description: "What to look for: thread, address, undefined or address,undefined."
        type: string
        default: "thread"
      source:
        description: "Take a recipe or a requirement from a PATH, a VERSION, a URL or git+URL@REF. One NAME=SOURCE per line."
        type: string
        default: ""
      prebuilt:
        description: "Take this recipe's stock wheel, which is not instrumented. One NAME per line."
        type: string
        default: ""
      with:
        description: "Add a requirement, or replace a detected one of the same name. One REQUIREMENT per line."
        type: string
        default: ""
      option:
        description: "Set an option of a recipe. One RECIPE.NAME=VALUE per line."
        type: string
        default: ""
      build-env:
        description: "Set a variable for the target's build. It is part of the key. One NAME=VALUE per line."
        type: string
        default: ""
      apt:
        description: "A system package that the target's build needs. One PACKAGE per line."
        type: string
        default: ""
      suite:
        description: "Which of the recipe's suites to run, or to prepare for."
        type: string
        default: "default"
      jobs:
        description: "How much runs at once. By default, the usable cores."
        type: string
        default: ""
      max-attempts:
        description: "Tries for a failed test (default 1), and for a download or another fault of the infrastructure (default 3)."
        type: string
        default: ""
      explore:
        description: "After the tests, make their calls of your code from two threads."
        type: boolean
        default: false
      explore-time:
        description: "The budget for --explore, in each shard. By default 2m."
        type: string
        default: "2m"
      fail-on:
        description: "Whether failed tests fail the run too, or only new findings do."
        type: string
        default: "all"
      threads:
        description: "Run each test in N threads at once."
        type: number
        default: 1
      repeat:
        description: "Run the selection N times, and say how often each finding showed."
        type: number
        default: 1
      timeout:
        description: "The limit for one test. By default the suite's, or 600."
        type: string
        default: ""
      walltime:
        description: "Stop in time to have reported within this, such as 50m. It is for each shard: keep it below GitHub's limit for a job."
        type: string
        default: "5h30m"
      env:
        description: "Set a variable for the tests, or pass on one that looks secret. One NAME[=VALUE] per line."
        type: string
        default: ""
      seed:
        description: "Seed Python's hashes and its `random` module."
        type: number
        default: 0
      isolation:
        description: "Fork workers where it is safe, never fork, or start a process for each test."
        type: string
        default: "auto"
      suppressions:
        description: "Add a suppression file. One FILE per line."
        type: string
        default: ""
      baseline:
        description: "An earlier report.json, whose findings count as known."
        type: string
        default: ""
      shards:
        description: "Build once, run N shards and merge them. Each is a job, and GitHub allows 256."
        type: number
        default: 1
      lock:
        description: "Use the pins in this file, and write new ones to it. The workflow only reads it. Without one, each run pins the newest."
        type: string
        default: ""
      remote-cache:
        description: "A shared cache to read. The secret cache-token allows writing to it."
        type: string
        default: ""
      container:
        description: "Run in an image derived from IMAGE."
        type: string
        default: ""
      # End of generated inputs.
      runner:
        description: The label of the Linux runner for every job.
        type: string
        default: ubuntu-latest
      timeout-minutes:
        description: The limit for the build job and for each shard. GitHub's own runners allow 360.
        type: number
        default: 360
      working-directory:
        description: The project's folder inside its repository.
        type: string
        default: .
      fetch-depth:
        description: Commits to check out. Use 0 if the version comes from git tags.
        type: number
        default: 1
      artifact:
        description: The name of the report's artifact. A suffix is added if another call in the run has taken it.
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
        description: A token that may write to remote-cache. Only the build job gets it, and pull requests never write.
        required: false
      cache-read-token:
        description: A token that may only read remote-cache, for the shards and where cache-token is absent.
        required: false
    outputs:
      verdict:
        description: clean, failed or incomplete.
        value: ${{ jobs.report.outputs.verdict }}
      artifact:
        description: The name that the report's artifact got.
        value: ${{ jobs.report.outputs.artifact }}

permissions: {}

env:
  CI_TOOLKIT_INPUTS: ${{ toJSON(inputs) }}

jobs:
  build:
    name: Build
    runs-on: ${{ inputs.runner }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
    outputs:
      id: ${{ steps.plan.outputs.id }}
      artifacts: ${{ steps.plan.outputs.artifacts }}
      shards: ${{ steps.plan.outputs.shards }}
      base-key: ${{ steps.plan.outputs.base-key }}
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
        env:
          CI_TOOLKIT_CACHE_TOKEN: ${{ secrets.cache-read-token || secrets.cache-token }} # zizmor: ignore[secrets-outside-env]
      # Apart from the target's builds, which each commit saves anew.
      - name: Restore what the target stands on
        id: base
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-base
          key: ${{ steps.plan.outputs.base-key }}
          restore-keys: ${{ steps.plan.outputs.base-prefix }}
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
          CI_TOOLKIT_CACHE_TOKEN: ${{ secrets.cache-token || secrets.cache-read-token }} # zizmor: ignore[secrets-outside-env]
          CI_TOOLKIT_READS_ONLY: ${{ secrets.cache-token == '' }} # zizmor: ignore[secrets-outside-env]
          CI_TOOLKIT_CACHE_KEY: ${{ steps.plan.outputs.cache-key }}
      - name: Save what the target stands on
        if: steps.base.outputs.cache-hit != 'true'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-base
          key: ${{ steps.plan.outputs.base-key }}
      - name: Save builds
        if: always() && steps.build.outputs.save-as && steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-cache
          key: ${{ steps.build.outputs.save-as }}
      - name: Hand the pins and durations to the shards
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ steps.plan.outputs.artifacts }}-plan
          path: ${{ runner.temp }}/plan
          overwrite: true
          if-no-files-found: error

  test:
    name: Shard ${{ matrix.shard }}
    needs: build
    runs-on: ${{ inputs.runner }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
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
          name: ${{ needs.build.outputs.artifacts }}-plan
          path: ${{ runner.temp }}/plan
      - name: Restore what the target stands on
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-base
          key: ${{ needs.build.outputs.base-key }}
      - name: Restore builds
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-cache
          key: ${{ needs.build.outputs.cache-key }}
      - name: Test
        run: '"$RUNNER_TEMP/toolkit/bin/ci-toolkit" workflow test'
        env:
          CI_TOOLKIT_SHARD: ${{ matrix.shard }}
          CI_TOOLKIT_CACHE_TOKEN: ${{ secrets.cache-read-token }} # zizmor: ignore[secrets-outside-env]
      - name: Hand the results to the report
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ needs.build.outputs.artifacts }}-try-${{ github.run_attempt }}-shard-${{ matrix.shard }}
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
      artifact: ${{ steps.upload.outcome == 'failure' && steps.report.outputs.spare-artifact || steps.report.outputs.artifact }}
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
          pattern: ${{ needs.build.outputs.artifacts }}-try-*
          path: ${{ runner.temp }}/shards
      - name: Fetch the report that has the artifact's name, if one does
        if: always()
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.artifact }}
          path: ${{ runner.temp }}/namesake
      - name: Merge and decide
        id: report
        if: always()
        run: '"$RUNNER_TEMP/toolkit/bin/ci-toolkit" workflow report'
        env:
          CI_TOOLKIT_BUILD_RESULT: ${{ needs.build.result }}
          CI_TOOLKIT_TEST_RESULT: ${{ needs.test.result }}
      - name: Upload the report
        id: upload
        if: always() && steps.report.outputs.artifact
        continue-on-error: true # another call may have taken the name just now
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ steps.report.outputs.artifact }}
          path: ${{ runner.temp }}/report
          overwrite: ${{ steps.report.outputs.replaces == 'true' }}
      - name: Upload the report under its spare name
        if: always() && steps.upload.outcome == 'failure'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ steps.report.outputs.spare-artifact }}
          path: ${{ runner.temp }}/report
      - name: Save durations for the next run
        if: always() && steps.report.outputs.has-durations == 'true'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ci-toolkit-durations
          key: ci-toolkit-durations-${{ needs.build.outputs.id }}-${{ github.run_id }}-${{ github.run_attempt }}
