"""Commands that take words for another program after two dashes."""

import click


class CommandWithArgs(click.Command):
    """Passes all that follows `--` as `args`, so that its first word is never taken for TARGET."""

    advice = "The command and its options go after `--`."
    usage = "-- COMMAND..."

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            remaining = super().parse_args(ctx, args[:end])
        except click.UsageError as error:
            stray = isinstance(error, click.NoSuchOption) and not error.possibilities
            if stray or "extra argument" in error.message:
                raise click.UsageError(f"{error.message.rstrip('.')}. {self.advice}", ctx) from None
            raise
        ctx.params["args"] = tuple(args[end + 1 :])
        return remaining

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), self.usage]


class CommandWithTests(CommandWithArgs):
    advice = "Tests and their options go after `--`."
    usage = "[-- ARGS]"
