"""Writes down what a test does to its objects, so that a reproducer can do the same.

No object is kept alive. Each is known by its address, from the operation that gave it.
"""

import re
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from ..explore_messages import History, Written
from .instructions import EMPTY, layout_of
from .project import CONTAINERS, Call, Project, is_value
from .writing import Writer

VARIABLE = re.compile(r"\bvalue_\d+\b")
_MOST_OPERATIONS, _MOST_LINES = 1000, 60
_MOST_CHARACTERS = 2000  # of one operand of an earlier call


class _Step(NamedTuple):
    text: str
    modules: list[str]
    uses: frozenset[str]
    is_projects: bool  # it calls the project's code, or is given one of its objects
    gives: str = ""


class Transcript:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._steps: list[_Step] = []
        self._variables: dict[int, tuple[str, int]] = {}  # with the address of its type
        self._pending: dict[int, tuple[int, _Step | None]] = {}  # by frame, with the next offset
        self._operations = 0

    def _named(self, thing: object) -> str | None:
        name, kind = self._variables.get(id(thing), (None, 0))
        return name if kind == id(type(thing)) else None

    def write(self, thing: object) -> Written | None:
        return Writer(self._named, copies_files=True).written(thing)

    def _briefly(self, thing: object) -> Written | None:
        if self._project.kinds(type(thing)) and not (is_value(thing) or self._named(thing)):
            return None  # to write it down each time would be slow
        return Writer(self._named, copies_files=True, room=_MOST_CHARACTERS).written(thing)

    def before(self, call: Call, frame: FrameType, offset: int) -> None:
        self._operations += 1
        if self._operations > _MOST_OPERATIONS:
            self._variables.clear()
            return
        # Whatever its first operand is, it must be known: most of a test's calls are its own.
        parts = [self._briefly(call.operands[0])]
        parts += map(self._briefly, call.operands[1:] if parts[0] else ())
        step = None
        if len(written := [one for one in parts if one]) == len(call.operands):
            text = call.template.format(*(_bracketed(one["text"]) for one in written))
            modules = [name for one in written for name in one["modules"]]
            modules += ["operator"] * text.startswith("operator.")
            is_projects = call.callee or any(
                self._project.kinds(type(one)) for one in call.operands
            )
            step = _Step(text, modules, frozenset(VARIABLE.findall(text)), bool(is_projects))
        self._pending[id(frame)] = layout_of(frame.f_code).following(offset), step

    def after(self, frame: FrameType, offset: int) -> None:
        """At the instruction that follows, which is another one if the operation raised."""
        following, step = self._pending.pop(id(frame), (None, None))
        if offset != following:
            return
        if step and re.match(r"del |[^(]* = ", step.text):
            self._steps.append(step)
            return
        (result,) = layout_of(frame.f_code).top(frame, offset, 1)
        is_new = not (result is EMPTY or is_value(result) or type(result) in (tuple, *CONTAINERS))
        if not step:
            return
        if is_new and not self._named(result):
            step = step._replace(gives=f"value_{len(self._steps) + 1}")
            self._variables[id(result)] = step.gives, id(type(result))
        elif not step.text.endswith(")"):
            return  # it has only looked
        self._steps.append(step)

    def histories(self, operands: Iterable[Written]) -> list[History]:
        """What made the operands. Then with what was done to them, and with all other calls."""
        wanted = {name for one in operands for name in VARIABLE.findall(one["text"])}
        found: list[History] = []
        for reach in ("made", "used", "all"):
            needed, steps = set(wanted), list[_Step]()
            for step in reversed(self._steps):
                is_use = step.is_projects and (reach == "all" or needed & step.uses)
                if step.gives in needed or (reach != "made" and is_use):
                    steps.insert(0, step if step.gives in needed else step._replace(gives=""))
                    needed |= step.uses
            lines = [f"{one.gives} = {one.text}" if one.gives else one.text for one in steps]
            modules = sorted({name for one in steps for name in one.modules})
            history: History = {"setup": lines, "modules": modules}
            if len(lines) <= _MOST_LINES and history not in found:
                found.append(history)
        return found


def _bracketed(text: str) -> str:
    return f"({text})" if text.startswith(("lambda", "-")) or text[0].isdigit() else text
