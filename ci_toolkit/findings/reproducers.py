"""The pytest file that shows one bug. It needs nothing but the project."""

import ast
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

from ci_toolkit.events import Script

_WIDTH = 88
_LONGEST_NAME = 60
_HOW_TO_RUN = {
    "in_turn": "Only ThreadSanitizer sees the race: run this file with `ci-toolkit test`.",
    "at_once": "It needs a free-threaded Python, and `ci-toolkit test` shows the most.",
    "in_one_thread": "Run this file with `ci-toolkit test --sanitizer address,undefined`.",
    "stopping": "Any Python shows it, under plain pytest.",
}


class Reproducer(NamedTuple):
    text: str
    lines: dict[tuple[Script, str], int]  # of each script's calls, "first" and "second"


def identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:_LONGEST_NAME].rstrip("_")


def write(subject: str, about: str, pairs: Iterable[tuple[Sequence[str], Script]]) -> Reproducer:
    """`pairs` are the names of two calls, with their script. `subject` names the test."""
    names: dict[Script, str] = {}
    for calls, script in pairs:
        words = dict.fromkeys(identifier(call.rpartition(".")[2]) for call in calls)
        name = f"race_{'_and_'.join(words)}"
        taken = sum(re.fullmatch(rf"{name}(_\d+)?", one) is not None for one in names.values())
        names.setdefault(script, f"{name}_{taken + 1}" if taken else name)
    harnesses = sorted({script.harness for script in names})
    sentences = [re.sub(r'[\\"]|[^ -~]', "", about), *map(_HOW_TO_RUN.__getitem__, harnesses)]
    paragraphs = (textwrap.fill(one, _WIDTH - 3, break_long_words=False) for one in sentences)
    parts = ['"""' + "\n\n".join(paragraphs) + '\n"""\n\n' + _imports(names, {"pytest"})]
    lines = {}
    for script, name in names.items():
        start = sum(part.count("\n") + 2 for part in parts) + 1
        parts.append(_maker(name, script))
        rows = parts[-1].split("\n")
        for side in ("first", "second"):
            lines[script, side] = start + rows.index(f"    def {side}():") + 1 + bool(script.raises)
    for harness in harnesses:
        own = [script for script in names if script.harness == harness]
        test = f"test_{identifier(subject)}" + f"_{harness}" * (len(harnesses) > 1)
        listing = "".join(f"        {names[script]},\n" for script in own)
        in_folder = any(script.writes_files for script in own)
        parts.append(
            f'@pytest.mark.parametrize(\n    "calls",\n    [\n{listing}    ],\n)\n'
            f"def {test}(calls{', tmp_path, monkeypatch' * in_folder}):\n"
            + "    monkeypatch.chdir(tmp_path)\n" * in_folder
            + f"    {harness}(calls)\n"
        )
    parts += [_harness(one)[1] for one in harnesses]
    return Reproducer("\n\n".join(parts), lines)


def as_program(script: Script) -> str:
    """The same without pytest, for checking that it shows what it should."""
    parts = (_imports([script], ()), _maker("calls", script), _harness(script.harness)[1])
    # What shows within a few rounds will hardly ever be missed in all of them.
    haste = {"in_turn": "rounds=3", "stopping": "patience=2"}.get(script.harness, "")
    return "\n\n".join((*parts, f"{script.harness}(calls, {haste})\n"))


def _harness(name: str) -> tuple[set[str], str]:
    """The modules that it imports, and the rest of its text."""
    text = (files(__package__) / "harnesses" / f"{name}.py.in").read_text("utf-8")
    return set(re.findall(r"^import (\w+)$", text, re.MULTILINE)), text[text.index("def ") :]


def _imports(scripts: Collection[Script], more: Collection[str]) -> str:
    modules = set(more).union(*({*one.modules, *_harness(one.harness)[0]} for one in scripts))
    modules |= {"contextlib" for one in scripts if one.raises}
    standard = {one for one in modules if one.partition(".")[0] in sys.stdlib_module_names}
    groups = (
        "".join(f"import {one}\n" for one in sorted(g)) for g in (standard, modules - standard)
    )
    return "\n".join(filter(None, groups))


def _maker(name: str, script: Script) -> str:
    """A function that makes new objects, and gives what its harness takes."""
    blocks, given = ["\n".join(script.setup)], ["first", "second"]
    for side, call in (("first", script.first), ("second", script.second)):
        body = f"return {call}" if isinstance(ast.parse(call).body[0], ast.Expr) else call
        if script.raises:
            body = f"with contextlib.suppress({', '.join(script.raises)}):\n    {body}"
        blocks.append(f"def {side}():\n{textwrap.indent(body, '    ')}")
    if script.stops_in:
        later = ", ".join(f"lambda: {call}" for call in script.later or ())
        blocks.append("later = None" if script.later is None else f"later = [{later}]")
        given += ["later", *map(ascii, script.stops_in)]
    blocks.append(f"return {', '.join(given)}")
    return f"def {name}():\n" + textwrap.indent("\n\n".join(filter(None, blocks)), "    ") + "\n"
