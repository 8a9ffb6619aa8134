"""Writes two calls and what leads up to them as a script, with names that a reader would choose."""

import ast
from collections.abc import Mapping, Sequence

from ci_toolkit.agent.explore_messages import Arrived, History
from ci_toolkit.events import Script
from ci_toolkit.explore.sites import Call, Site


class _Renamer(ast.NodeTransformer):
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts

    def visit_Name(self, node: ast.Name) -> ast.expr:
        text = self._texts.get(node.id)
        return ast.parse(text, mode="eval").body if text else node


def renamed(line: str, texts: Mapping[str, str]) -> str:
    return ast.unparse(_Renamer(texts).visit(ast.parse(line)))


def names_in(*lines: str, assigned: bool = False) -> list[str]:
    nodes = (node for line in lines for node in ast.walk(ast.parse(line)))
    names = (one for one in nodes if isinstance(one, ast.Name))
    return list(
        dict.fromkeys(one.id for one in names if not assigned or type(one.ctx) is ast.Store)
    )


def apart(setup: Sequence[str], side: str) -> tuple[list[str], dict[str, str]]:
    """The set-up of one thread's own objects, and their names."""
    names = {name: f"{side}_{name}".removesuffix("_shared") for name in _variables(setup)}
    return [renamed(line, names) for line in setup], names


def _variables(setup: Sequence[str]) -> list[str]:
    statements = (node for line in setup for node in ast.parse(line).body)
    targets = (one for node in statements if isinstance(node, ast.Assign) for one in node.targets)
    return names_in(*map(ast.unparse, (one for one in targets if isinstance(one, ast.Name))))


def unshared(script: Script) -> Script:
    (left, lefts), (right, rights) = apart(script.setup, "left"), apart(script.setup, "right")
    calls = {"first": renamed(script.first, lefts), "second": renamed(script.second, rights)}
    return script.model_copy(
        update={"setup": tuple(dict.fromkeys(left + right) if not lefts else left + right), **calls}
    )


def scripts_for(
    site: Site, first: Call, second: Call, arrived: Arrived | None, later: Sequence[Call] = ()
) -> list[Script]:
    """The shortest first. `arrived` has the sources of a live site's objects."""
    calls = [one.text for one in (first, second, *later)]
    modules = {*site.modules, *(name for one in (first, second, *later) for name in one.modules)}
    operands = (
        {one["name"]: one for one in (*arrived["operands"], *arrived["relatives"])}
        if arrived
        else {}
    )
    inlined, made = {}, []
    for name in names_in(*site.setup, *calls):
        if name.startswith(("kept_", "live_")) and "source" not in operands.get(name, ()):
            return []
        if name in operands:
            source = operands[name]["source"]
            modules.update(source["modules"])
            if operands[name]["sort"] == "value" or source["text"].isidentifier():
                inlined[name] = source["text"]
            else:
                made.append(f"{name} = {source['text']}")
    scripts = []
    for history in arrived["histories"] if arrived else [{"setup": [], "modules": []}]:
        setup = [renamed(line, inlined) for line in (*history["setup"], *made, *site.setup)]
        own = [one for one in _variables(setup) if one.startswith(("value_", "live_"))]
        names = {name: f"value_{number}" for number, name in enumerate(own, start=1)}
        subject = next((one for one in second.uses if one in first.uses), "")
        if (subject := inlined.get(subject, subject)) in names:
            names[subject] = "shared"
        texts = [renamed(renamed(one, inlined), names) for one in calls]
        setup = [renamed(line, names) for line in setup]
        used = names_in(*setup, *texts)
        needed = (one for one in {*modules, *history["modules"]} if one.partition(".")[0] in used)
        scripts.append(
            Script(
                modules=tuple(sorted(needed)),
                setup=tuple(_without_unused(setup, texts)),
                first=texts[0],
                second=texts[1],
                later=tuple(texts[2:]) if later else None,
            )
        )
    return scripts


def with_other_objects(arrived: Arrived, states: Mapping[str, Site]) -> Arrived | None:
    """As if the test had made its objects as `states` do, since most races show on any."""
    history: History = {"setup": [], "modules": []}
    operands = {one["name"]: one.copy() for one in arrived["operands"]}
    for number, one in enumerate(operands.values()):
        if one["sort"] == "project" and (state := states.get(one["kinds"][0])):
            one["source"] = {"text": (name := f"value_0{number}"), "modules": list(state.modules)}
            history["setup"] += [renamed(line, {"shared": name}) for line in state.setup]
        elif "value_" in one.get("source", {"text": ""})["text"]:
            return None
    changed = arrived.copy()
    changed.update({"operands": list(operands.values()), "relatives": [], "histories": [history]})
    return changed if history["setup"] else None


def _without_unused(setup: Sequence[str], calls: Sequence[str]) -> list[str]:
    """A statement stays for its effect, but a variable that nothing reads does not."""
    lines = []
    for number, line in enumerate(setup):
        name, _, value = line.partition(" = ")
        is_unused = name.isidentifier() and name not in names_in(*setup[number + 1 :], *calls)
        lines.append(value if is_unused else line)
    return lines
