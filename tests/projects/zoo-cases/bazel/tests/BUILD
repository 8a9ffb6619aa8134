load(":command_test.bzl", "command_test")

exports_files(["together.py"])

CLEAN = "python -c 'import zoo'"

RACE = "python -c 'import together, zoo; together.together(zoo.{0}, zoo.{0})'"

command_test(name = "clean", command = "test $GREETING = hello && " + CLEAN)

command_test(name = "race", command = RACE.format("bump"))

command_test(name = "suppressed", command = RACE.format("known_noise"))

command_test(
    name = "second_shard_races",
    command = "if [ $TEST_SHARD_INDEX = 1 ]; then %s; else %s; fi" % (RACE.format("clear_left"), CLEAN),
    shard_count = 2,
)

command_test(name = "crash", command = "python -c 'import zoo; zoo.write_to_null()'")

command_test(name = "hang", command = "python -c 'import zoo; zoo.wait_forever()'")

command_test(name = "uninstrumented", command = "true", tags = ["manual"])

command_test(name = "unbuildable", command = CLEAN, data = [":broken"], tags = ["manual"])

command_test(name = "filtered", command = CLEAN, tags = ["gpu"])

genrule(name = "broken", outs = ["broken.txt"], cmd = "false", tags = ["manual"])
