name: zoo
suites:
  default:
    kind: bazel
    env: {GREETING: hello}
