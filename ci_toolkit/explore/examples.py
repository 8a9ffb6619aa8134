"""Takes the calls in a project's docstrings that run code which no test does."""

import ast
import builtins
import contextlib
import doctest

from ci_toolkit.agent.explore_messages import Thing
from ci_toolkit.explore.lab import Try, trial
from ci_toolkit.explore.scripts import names_in
from ci_toolkit.explore.sites import Call, Site

_MOST_STATEMENTS = 60


def _statements(docstring: str, module: str) -> list[str]:
    """Each on one line, after guesses at what the example takes for imported."""
    lines: list[str] = []
    with contextlib.suppress(ValueError):
        for example in doctest.DocTestParser().get_examples(docstring):
            with contextlib.suppress(SyntaxError):
                lines += map(ast.unparse, ast.parse(example.source).body)
    lines = [line for line in lines if "import *" not in line][:_MOST_STATEMENTS]
    free = set(names_in(*lines)) - {*names_in(*lines, assigned=True), *vars(builtins)}
    top = module.partition(".")[0]
    imports = [
        f"import {top}" if one == top else f"from {module} import {one}" for one in sorted(free)
    ]
    return imports + lines


async def sites_in(docstring: str, module: str, run: Try) -> list[Site]:
    lines = _statements(docstring, module)
    answer = await run(trial("probe", lines, []))
    sites, setup, things = [], list[str](), dict[str, Thing]()
    for line, told in zip(lines, answer.outcome.get("calls", []), strict=False):
        (statement,) = ast.parse(line).body
        if told["news"] and isinstance(statement, ast.Expr | ast.Assign):
            is_plain = isinstance(statement, ast.Expr) or isinstance(statement.targets[0], ast.Name)
            text = ast.unparse(statement.value) if is_plain else line
            uses = tuple(one for one in names_in(text) if one in things)
            receiver = next((one for one in uses if text.startswith((f"{one}.", f"{one}["))), "")
            call = Call(
                text, "", uses, receiver, takes_lock=bool(told["locks"]), label="an example"
            )
            sites.append(
                Site(call, {one: things[one] for one in uses}, tuple(setup), points=told["points"])
            )
        if "error" not in told:
            setup.append(line)
            things |= {name: one for name, one in told["names"].items() if one["sort"] != "value"}
    return sites
