name: zoo
suites:
  absltest:
    kind: absltest
    tests: ["tests/*_test.py"]
  command:
    kind: command
    command: [python, tests/test_by_argument.py]
    tests: [clean, race, fail, skip, crash, hang]
