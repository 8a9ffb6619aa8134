"""A test that runs one shell command beside the files in `data`."""

def _command_test(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    lines = ["#!/bin/sh", 'touch "${TEST_SHARD_STATUS_FILE:-/dev/null}"', "cd tests", ctx.attr.command]
    ctx.actions.write(script, "\n".join(lines), is_executable = True)
    return DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.data))

command_test = rule(
    _command_test,
    test = True,
    attrs = {
        "command": attr.string(),
        "data": attr.label_list(allow_files = True, default = ["//tests:together.py"]),
    },
)
