"""The specs that repeat a report's runs, under what the user gives on this command line."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_toolkit.cache.transfer import local_path
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.pipeline.repro.subjects import Subject, by_settings, chosen_subjects, tries_needed
from ci_toolkit.recipe.catalog import shipped_names
from ci_toolkit.recipe.implied import is_project
from ci_toolkit.report.document import Document, read_document
from ci_toolkit.sources.requirements import name_of, parse_requirement
from ci_toolkit.sources.resolving import is_version
from ci_toolkit.spec.model import RECORDED, Replay, Spec


@dataclass(frozen=True)
class Restored:
    original: Document  # with the settings of the shard that showed the subjects
    subjects: Sequence[Subject]
    spec: Spec
    notes: tuple[str, ...]


def restore_all(given: Spec, folder: Path) -> list[Restored]:
    """One for each set of settings that the wanted findings showed under."""
    document = read_document(given.report)
    groups = by_settings(document, chosen_subjects(document, given.finding))
    return [restore(original, subjects, given, folder) for original, subjects in groups]


def restore(original: Document, subjects: Sequence[Subject], given: Spec, folder: Path) -> Restored:
    request = original.request
    if request is None:
        raise InputError(
            "This report was made from raw logs, so it names no tests and no environment.",
            hint="Run `ci-toolkit test` in the project.",
        )
    variables = (*request.env.items(), *request.build_env.items())
    unset = [name for name, text in variables if text is None and name not in os.environ]
    notes = [f"The original had the variable {name}, which is not set here." for name in unset]
    target = _target(request.target, original.repository_path, folder)
    if target == "." and request.target not in ("", "."):
        notes.append(f"The original target was {request.target}; this folder takes its place.")
    names = (option.name for option in RECORDED if option.shards_agree != "never mind")
    reported = {name: getattr(request, name) for name in names} | {
        "target": target,
        "env": {name: text for name, text in request.env.items() if name not in unset},
        "build_env": {name: text for name, text in request.build_env.items() if name not in unset},
        "requirements": _not_replaced(request.requirements, given.requirements),
    }
    spec = given.replace(
        **{name: _under(given, name, value) for name, value in reported.items()},
        replay=Replay(rules=original.rules, sanitizer_options=original.sanitizer_options),
        plain_if_pure=not original.environment.is_sanitized,
    )
    if not given.gives("tries"):
        spec = spec.replace(tries=max(spec.tries, tries_needed(subjects, spec.repeat)))
    _require_folders(spec, given)
    return Restored(original, subjects, spec, tuple(notes))


def _under(given: Spec, name: str, reported: Any) -> Any:
    own = getattr(given, name)
    if not given.gives(name):
        return reported
    if isinstance(own, tuple):
        return tuple(dict.fromkeys((*reported, *own)))
    return reported | own if isinstance(own, dict) else own


def _not_replaced(original: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    def name(requirement: str) -> str:
        return name_of(parse_requirement(requirement, "--with"))

    names = set(map(name, given))
    return tuple(requirement for requirement in original if name(requirement) not in names)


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


def _require_folders(spec: Spec, given: Spec) -> None:
    for name, source in spec.sources.items():
        path = None if source.startswith("git+") or is_version(source) else local_path(source)
        if name not in given.sources and path and not os.path.exists(os.path.expanduser(path)):
            raise SourceError(
                f"The original built {name} from {source}, which is not here.",
                hint=f"Say where it is with --source {name}=PATH.",
            )
