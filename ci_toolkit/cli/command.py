"""Commands whose options are those of the spec."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ci_toolkit.cli.progress import progress
from ci_toolkit.machine import require_linux
from ci_toolkit.spec.model import BUILDING, OPTIONS, Spec
from ci_toolkit.spec.option import Option

_PATH_TYPES = {
    "read": click.Path(path_type=Path),
    "folder": click.Path(file_okay=False, path_type=Path),
    "replaced": click.Path(dir_okay=False, path_type=Path),
}


def _parameter(option: Option, *, required: bool) -> click.Parameter:
    """The types serve the help and completion. The spec checks the values."""
    kind: Any = _PATH_TYPES.get(option.path or "", str)
    if option.positional:
        shown = option.metavar if required else f"[{option.metavar}]{'...' * option.is_repeatable}"
        count = -1 if option.is_repeatable else 1
        return click.Argument([option.name], required, type=kind, metavar=shown, nargs=count)
    if option.is_switch:
        return click.Option([*option.flags, option.name], is_flag=True, help=option.help)
    return click.Option(
        [*option.flags, option.name],
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else kind,
        required=required,
        multiple=option.is_repeatable,
        metavar=option.metavar or None,
        envvar=option.variable,
        show_envvar=bool(option.variable),
        help=f"{option.help} {option.limits}".strip(),
    )


class SpecCommand(click.Command):
    """Calls its function with the spec, and with any options that the function declares itself."""

    def __init__(self, name: str, *, group: str = "", required: str = "", **settings: Any) -> None:
        super().__init__(name, **settings)
        self._whole_name = f"{group} {name}".strip()
        taken = [option for option in OPTIONS.values() if self._whole_name in option.commands]
        taken.sort(key=lambda option: (option.name != required, len(option.commands)))
        self._takes_args = OPTIONS["args"] in taken
        self._names = [option.name for option in taken]
        self.params += [
            _parameter(o, required=o.name == required) for o in taken if o.name != "args"
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows `--` is set apart, so that its first word is never taken for TARGET."""
        if not self._takes_args:
            return super().parse_args(ctx, args)
        end = args.index("--") if "--" in args else len(args)
        try:
            remaining = super().parse_args(ctx, args[:end])
        except click.UsageError as error:
            stray = isinstance(error, click.NoSuchOption) and not error.possibilities
            if stray or "extra argument" in error.message:
                whose = "Tests and their" if self.name == "test" else "The command and its"
                advice = f"{error.message.rstrip('.')}. {whose} options go after `--`."
                raise click.UsageError(advice, ctx) from None
            raise
        ctx.params["args"] = tuple(args[end + 1 :])
        return remaining

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        rest = "[-- ARGS]" if self.name == "test" else "-- COMMAND..."
        return [*super().collect_usage_pieces(ctx), *[rest] * self._takes_args]

    def spec_of(self, ctx: click.Context) -> Spec:
        given = (n for n in self._names if ctx.get_parameter_source(n) != ParameterSource.DEFAULT)
        return Spec.read({"command": self._whole_name} | {n: ctx.params[n] for n in given})

    def invoke(self, ctx: click.Context) -> int:
        own = {name: value for name, value in ctx.params.items() if name not in self._names}
        return self.perform(self.spec_of(ctx), **own)

    def perform(self, spec: Spec, **own: Any) -> int:
        """Carries the spec out, here or in the container that it asks for."""
        if spec.container and spec.executor != "docker":  # that one has a container per shard
            from ci_toolkit.pipeline.in_container import run_in_container

            return run_in_container(spec, progress)
        if spec.command in (*BUILDING, "doctor") and not spec.image:
            require_linux()
        assert self.callback is not None
        return int(self.callback(spec, **own) or 0)
