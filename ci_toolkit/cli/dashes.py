"""Commands that take words for another program after two dashes."""

import click


class CommandWithArgs(click.Command):
    """Passes all that follows `--` as `args`, so that its first word is never taken for TARGET."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        remaining = super().parse_args(ctx, args[:end])
        ctx.params["args"] = tuple(args[end + 1 :])
        return remaining
