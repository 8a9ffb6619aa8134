"""The caller's files and variables, read and checked before anything is built."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE, secret_values, spelled_out
from ci_toolkit.run.scheduling.durations import read_durations
from ci_toolkit.run.variables import passed_variables
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.sanitizer.options import accept, parse_options
from ci_toolkit.sanitizer.suppressions import SuppressionFile, read_rules
from ci_toolkit.secrecy import is_secret, is_token
from ci_toolkit.spec.model import Spec


@dataclass(frozen=True)
class CallerInputs:
    passed: dict[str, str]  # --env, with the caller's values filled in
    sanitizer_options: dict[str, str]
    suppression_files: tuple[SuppressionFile, ...]
    durations: dict[str, float] | None
    named: tuple[str, ...]  # those of `passed` that --env gave no value
    notes: tuple[str, ...]

    @cached_property
    def secrets(self) -> list[str]:
        # Naming a variable without its value is how a secret is passed on, whatever it looks like.
        named = (self.passed[name] for name in self.named)
        tokens = filter(is_token, (*os.environ.values(), *self.passed.values()))
        found = (*secret_values(), *secret_values(self.passed), *spelled_out([*named, *tokens]))
        return sorted(set(found))

    def withheld_note(self) -> Iterator[str]:
        secret = {name for name, value in os.environ.items() if is_secret(name, value)}
        if names := ", ".join(sorted(secret - {*self.passed, CACHE_TOKEN_VARIABLE})):
            yield f"Withheld from the tests, since they look secret: {names}. --env passes one on."


def _shown_path(path: Path) -> str:
    """Relative to where the command runs, or else the bare name, so no machine's folders show."""
    absolute = Path(os.path.abspath(path))
    return (
        str(absolute.relative_to(Path.cwd())) if absolute.is_relative_to(Path.cwd()) else path.name
    )


def read_inputs(options: Spec) -> CallerInputs:
    passed, notes = passed_variables(options.env)
    sanitizer, paths = sanitizer_named(options.sanitizer), [*options.suppressions]
    chosen = accept(options.replay.sanitizer_options, "the report", sanitizer).options
    for name in sanitizer.variables:
        written = parse_options(passed.pop(name, os.environ.get(name, "")), name)
        accepted = accept(written, name, sanitizer)
        chosen |= accepted.options
        paths += filter(None, [accepted.suppression_file])
        notes += accepted.notes
    for path in paths:
        read_rules(path, str(path))  # a mistake is better told before the build
    return CallerInputs(
        passed=passed,
        sanitizer_options=chosen,
        suppression_files=tuple(
            SuppressionFile(path.absolute(), _shown_path(path), shipped=False) for path in paths
        ),
        durations=read_durations(options.durations) if options.durations else None,
        named=tuple(name for name in passed if options.env[name] is None),
        notes=tuple(notes),
    )
