name: Install ci-toolkit
description: Installs this checkout into RUNNER_TEMP/toolkit. Part of the workflow tsan.yml.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.13"
    - shell: bash
      run: |
        python -m venv --without-pip "$RUNNER_TEMP/toolkit"
        python -m pip --python "$RUNNER_TEMP/toolkit" install --quiet --no-compile "$GITHUB_ACTION_PATH/../../.."
