name: jaxlib
about: JAX's native library, built by JAX's own Bazel build against our CPython and NumPy.

version:
  "3.13": 0.10.2
  "3.14": 0.11.0

source:
  git: https://github.com/jax-ml/jax
  ref: jax-v${{ version }}
  commits:
    0.10.2: 990e6a0b84138346e6a38785412f36356e0e5dc3
    0.11.0: a1521744c6dc074443fe549f19f48d7197abf759
  follows: jax

needs: [numpy]

system:
  commands: [bazel]

build:
  native: true
  exported-python: true
  hint: >-
    jaxlib needs Bazel (or Bazelisk as `bazel`), the network and hours.
    To test with the stock wheel instead, add --prebuilt jaxlib.
  script:
    # JAX's Bazel workspace takes the wheels in dist/ in place of those from the index.
    - |
      mkdir -p dist
      cp "$WHEEL_INDEX"/numpy/*.whl dist/
    # --config=tsan is no substitute for these flags: it cannot be combined with --clang_path.
    # Bazel leaves no server, and keeps its files in this build's folder, where pruning finds them.
    # It passes our compiler by, so its sources get their usual names here.
    # build.py hands Bazel's options to a shell unquoted, so none may hold a space.
    - |
      "$PYTHON" build/build.py build --wheels=jaxlib \
        --python_version="$PYTHON_SERIES-ft" \
        --clang_path="$CLANG" \
        --bazel_path="$(command -v bazel)" \
        --output_path="$WHEELS" \
        --bazel_startup_options=--batch \
        --bazel_startup_options=--output_user_root="${PWD%/*}/bazel" \
        --bazel_options=--repo_env=HERMETIC_PYTHON_URL="$PYTHON_TARBALL_URL" \
        --bazel_options=--repo_env=HERMETIC_PYTHON_SHA256="$PYTHON_TARBALL_SHA256" \
        --bazel_options=--repo_env=HERMETIC_PYTHON_PREFIX="$PYTHON_TARBALL_PREFIX" \
        --bazel_options=--repo_env=TSAN_OPTIONS="${TSAN_OPTIONS// /:}" \
        --bazel_options=--action_env=TSAN_OPTIONS="${TSAN_OPTIONS// /:}" \
        --bazel_options=--copt=-fsanitize="$SANITIZER" \
        --bazel_options=--linkopt=-fsanitize="$SANITIZER" \
        --bazel_options=--copt=-g \
        --bazel_options=--copt=-fdebug-prefix-map=/proc/self/cwd=/ci-toolkit/src/jaxlib \
        --bazel_options=--strip=never \
        --bazel_options=--jobs="$JOBS"

suppressions: [../suppressions/jaxlib.txt]

# One thread computes a value and the others wait for it, on Abseil's atomics.
shared-caches: ["jax::*LRUCache*"]
