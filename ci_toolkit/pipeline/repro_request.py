"""What a report asks `repro` to restore, and which of that needs the user's consent.

A report may come from anybody's pull request, so it is data: it chooses among the tests of the
user's own checkout, and whatever else it names is shown before it is fetched or run.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter, ValidationError

from ci_toolkit.errors import InputError
from ci_toolkit.options import BuildOptions
from ci_toolkit.recipe.catalog import shipped_names
from ci_toolkit.recipe.implied import is_project
from ci_toolkit.report.document import Document, Finding
from ci_toolkit.runfolder import Request
from ci_toolkit.sources.lock import Lock, Pin
from ci_toolkit.sources.requirements import Pinned, name_of, parse_requirement

# pytest options that only select tests or change what is printed.
_HARMLESS_OPTION = re.compile(r"-[qvxs]+|-r[a-zA-Z]+|--tb=[a-z]+|--(maxfail|durations)=\d+")
_TAKES_EXPRESSION = ("-k", "-m", "--deselect", "--ignore")
_PLAIN_VALUE = re.compile(r"-?\d+|true|false")
_PINNED = TypeAdapter(tuple[Pinned, ...])


@dataclass(frozen=True)
class Restored:
    request: Request
    target: str
    build: BuildOptions
    named: tuple[str, ...]  # what only the report vouches for
    notes: tuple[str, ...]


def chosen_findings(document: Document, wanted: str | None) -> list[Finding]:
    if wanted:
        return [document.finding(wanted)]
    new = [finding for finding in document.findings if finding.status == "new"]
    if not document.findings:
        raise InputError("The report has no finding to reproduce.")
    return new or list(document.findings)


def restore(document: Document, given: BuildOptions, folder: Path) -> Restored:
    """The report's settings, under those that the user gave on this command line."""
    request = document.request
    if request is None:
        raise InputError(
            "This report was made from raw logs, so it names no tests and no environment.",
            hint="Run `ci-toolkit test` in the project.",
        )
    unset = [
        name for name, value in request.env.items() if value is None and name not in os.environ
    ]
    notes = [f"The original had the variable {name}, which is not set here." for name in unset]
    request = request.model_copy(
        update={"env": {name: value for name, value in request.env.items() if name not in unset}}
    )
    target = _target(request.target, document.repository_path, folder)
    if target == "." and request.target != ".":
        notes.append(f"The original target was {request.target}; this folder takes its place.")
    build = replace(
        given,
        python=given.python or request.python,
        sources={**request.sources, **given.sources},
        prebuilt=tuple(dict.fromkeys((*request.prebuilt, *given.prebuilt))),
        requirements=_replaced(request.requirements, given.requirements),
        recipe_options={**request.recipe_options, **given.recipe_options},
    )
    named = (*_named_sources(build, given), *_named_commands(document, request))
    return Restored(request, target, build, named, tuple(notes))


def _replaced(original: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    def name(requirement: str) -> str:
        return name_of(parse_requirement(requirement, "--with"))

    names = set(map(name, given))
    return (*(requirement for requirement in original if name(requirement) not in names), *given)


def _target(original: str, repository_path: str, folder: Path) -> str:
    """Never outside `folder`: the project is the user's, wherever the original's was."""
    if original.lower() in shipped_names():
        return original
    from_top = repository_path if (folder / ".git").exists() else ""
    for candidate in filter(None, (from_top, original)):
        path = Path(os.path.realpath(folder / candidate))
        if path == folder or not path.is_relative_to(folder) or not path.exists():
            continue
        # A package's folder often has the name that its project's folder had elsewhere.
        if path.is_file() or is_project(path) or not is_project(folder):
            return f"./{path.relative_to(folder).as_posix()}"
    return "."


def _named_sources(build: BuildOptions, given: BuildOptions) -> Iterator[str]:
    if build.python != given.python:
        yield f"--python {build.python}"
    for name in build.sources.keys() - given.sources.keys():
        yield f"--source {name}={build.sources[name]}"
    yield from (f"--prebuilt {name}" for name in build.prebuilt if name not in given.prebuilt)
    yield from (f"--with {line}" for line in build.requirements if line not in given.requirements)


def _named_commands(document: Document, request: Request) -> Iterator[str]:
    if request.suite != "default":
        yield f"--suite {request.suite}"
    for name, value in request.env.items():
        yield f"--env {name}" if value is None else f"--env {name}={value}"
    for name, value in document.sanitizer_options.items():
        if not _PLAIN_VALUE.fullmatch(value):
            yield f"the sanitizer option {name}={value}"
    if not only_selects_tests(request.args):
        yield f"the arguments -- {shlex.join(request.args)}"


def only_selects_tests(args: Sequence[str]) -> bool:
    words = iter(args)
    for word in words:
        if word in _TAKES_EXPRESSION:
            word = next(words, "")
            if word.startswith(("-", "@")):
                return False
        elif word.startswith("-"):
            if not (
                _HARMLESS_OPTION.fullmatch(word) or word.partition("=")[0] in _TAKES_EXPRESSION
            ):
                return False
        elif word.startswith(("@", "/", "~")) or ".." in PurePosixPath(word).parts:
            return False  # pytest reads more options from @FILE
    return True


def unexpected_pins(reported: Lock, own: Lock) -> list[str]:
    """What the report's lock would fetch beyond other releases of the checkout's own packages."""
    expected = {package.name for pin in own.pins.values() for package in _packages(pin)}
    found = set()
    for identity, pin in reported.pins.items():
        added = (package for package in _packages(pin) if package.name not in expected)
        found |= {f"the package {package.name} {package.identity}" for package in added}
        # The report's own label and kind may lie, so the checkout's are used where it has them.
        ours = own.pins.get(identity)
        known = ours or pin
        if known.kind in ("git", "archive") and (ours is None or ours.value != pin.value):
            found.add(f"the source {known.subject} at {pin.value}")
    return sorted(found)


def _packages(pin: Pin) -> tuple[Pinned, ...]:
    try:
        return _PINNED.validate_python(pin.value)
    except ValidationError:
        return ()  # another kind of pin, or a damaged one that the build refuses
