"""Reads what tox's default test environment installs and runs, from any of tox's four files."""

import configparser
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_toolkit.recipe.project.metadata import read_ini, read_toml, strings, table

_MAX_REFERENCE_DEPTH = 8
_MAX_REFERENCES = 100
_REFERENCE = re.compile(r"\{\[([^]]+)\]([\w-]+)\}")
_CONDITION = re.compile(r"^([\w!{}.,-]+(?:,\s+[\w!{}.,-]+)*):\s+(.*)")
_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_TEST_SECTIONS = ("testenv", "testenv:test", "testenv:tests", "testenv:py")


@dataclass(frozen=True)
class ToxEnvironment:
    file: str
    deps: list[str]
    extras: list[str]
    groups: list[str]
    commands: list[str]


def _holds(condition: str, factors: set[str]) -> bool:
    """As in `py{312,313}-!pypy,lint`: commas offer a choice, and dashes demand all."""

    def met(factor: str) -> bool:
        return (factor.lstrip("!") in factors) != factor.startswith("!")

    def choose(braces: re.Match[str]) -> str:
        before = re.split(r"[-,]", condition[: braces.start()])[-1].lstrip("!")
        options = [option.strip() for option in braces[1].split(",")]
        return next((option for option in options if before + option in factors), options[0])

    chosen = _ALTERNATIVES.sub(choose, condition)
    return any(all(map(met, choice.strip().split("-"))) for choice in chosen.split(","))


def _ini_lines(config: configparser.ConfigParser, section: str, key: str, series: str) -> list[str]:
    def value(section: str, key: str) -> str:
        return config.get(section, key, fallback="") or ""

    text = value(section, key)
    for _ in range(_MAX_REFERENCE_DEPTH):
        text = _REFERENCE.sub(lambda found: value(found[1], found[2]), text, count=_MAX_REFERENCES)
    plain = series.replace(".", "")
    factors = {"py", "py3", "test", "tests", "linux", series, f"py{series}", f"py{plain}"}
    factors |= {f"{name}t" for name in (series, f"py{series}", f"py{plain}")}
    lines = []
    for line in map(str.strip, text.replace("\\\n", " ").splitlines()):
        conditional = _CONDITION.match(line)
        if not conditional:
            lines.append(line)
        elif _holds(conditional[1], factors):
            lines.append(conditional[2])
    return [line for line in lines if line]


def _from_ini(path: Path, series: str) -> ToxEnvironment | None:
    config = read_ini(path)
    sections = [name for name in _TEST_SECTIONS if config.has_section(name)]

    def lines(key: str) -> list[str]:
        return [line for name in sections for line in _ini_lines(config, name, key, series)]

    def names(key: str) -> list[str]:
        return re.findall(r"[\w.-]+", " ".join(line.partition("#")[0] for line in lines(key)))

    if not sections:
        return None
    return ToxEnvironment(
        path.name, lines("deps"), names("extras"), names("dependency_groups"), lines("commands")
    )


def _from_toml(file: str, settings: dict[str, Any]) -> ToxEnvironment | None:
    base = table(settings, "env_run_base") | table(settings, "env", "test")
    if not base:
        return None
    commands = base.get("commands")
    return ToxEnvironment(
        file,
        strings(base.get("deps")),
        strings(base.get("extras")),
        strings(base.get("dependency_groups")),
        [" ".join(strings(words)) for words in commands] if isinstance(commands, list) else [],
    )


def read_tox(folder: Path, series: str) -> ToxEnvironment | None:
    return (
        _from_ini(folder / "tox.ini", series)
        or _from_ini(folder / "setup.cfg", series)
        or _from_toml("pyproject.toml", table(read_toml(folder / "pyproject.toml"), "tool", "tox"))
        or _from_toml("tox.toml", read_toml(folder / "tox.toml"))
    )
