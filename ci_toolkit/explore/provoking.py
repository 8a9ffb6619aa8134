"""Tries one call for the sanitizers that need no second thread. Each of their reports counts.

The call gets arguments at their edges, and arguments whose callbacks change what it works on. It
also follows, and overlaps with, the calls that change its objects.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from itertools import pairwise

from ci_toolkit.explore.evidence import Race
from ci_toolkit.explore.lab import Try
from ci_toolkit.explore.racing import Racer
from ci_toolkit.explore.sites import Call, Site

# What stands in for an argument, which is `_`. Most are refused for their type, at little cost.
_EDGES = (
    "-1", "0", "64", "2**31 - 1", "-2**31", "2**63 - 1", "-2**63", "1e300", "float('nan')", "None",
    "_ + 1", "_ - 1", "_[:0]", "_[:1]", "_[:-1]", "_[1:]", "_[:len(_) // 2]", "_[:999] * 300",
)  # fmt: skip
_BLANK = re.compile(r"\b_\b")
_MOST_ARGUMENTS, _MOST_CRASHES = 5, 4
_MOST_CHANGERS, _MOST_OVERLAPS = 12, 3


@cache
def _meddling() -> tuple[str, ...]:
    """As lines of a set-up."""
    source = (files(__package__) / "meddling.py.in").read_text("utf-8")
    return tuple(map(ast.unparse, ast.parse(source).body))


def _arguments(tree: ast.Module) -> list[ast.expr]:
    match tree.body:
        case [ast.Expr(ast.Call(ast.Name() | ast.Attribute(), given, named))]:
            return [*given, *(one.value for one in named)]
        case [ast.Assign([ast.Subscript(slice=key)], value)]:
            return [key, value]
        case [ast.Expr(ast.Subscript(slice=one) | ast.BinOp(right=one)) | ast.Assign(value=one)]:
            return [one]
        case [ast.Expr(ast.Compare(left, [ast.In() | ast.NotIn()]))]:
            return [left]
        case [ast.Expr(ast.Compare(comparators=[one])) | ast.Delete([ast.Subscript(slice=one)])]:
            return [one]
    return []


def variants(call: Call, forms: Sequence[str]) -> Iterator[Call]:
    """The call with each of its arguments in each form."""
    with contextlib.suppress(SyntaxError, ValueError):
        source = call.text.encode()
        for one in _arguments(ast.parse(source))[:_MOST_ARGUMENTS]:
            before, own, after = (
                source[start:end].decode()
                for start, end in pairwise((0, one.col_offset, one.end_col_offset, None))
            )
            if own != call.receiver and not isinstance(one, ast.Starred | ast.Slice):
                own = own if own.isidentifier() else f"({own})"
                for form in forms:
                    text = own.join(_BLANK.split(form))
                    yield replace(call, text=f"{before}{text}{after}")


class Provoker(Racer):
    async def race(
        self, site: Site, run: Try, local: Sequence[tuple[str, Call]] = ()
    ) -> list[Race]:
        call, ledger = site.call, self._ledger
        answer = await site.run(run, "probe", [call], [])
        found = ledger.errors(site, answer, call, call)
        if answer.fault or call.is_private:
            return found
        result = next((one["result"] for one in answer.outcome.get("calls", [])), None)
        changers = self._changers(site, local)
        # Through ctypes or cffi, a wrong argument is the caller's fault.
        if site.is_first and (site.key or site.enters_project):
            found += await self._at_edges(site, run)
            found += await self._with_callbacks(site, run, changers)
        for changer in changers if site.is_first else changers[:1]:
            answer = await site.run(run, "probe", [changer, call], [])
            found += ledger.errors(site, answer, changer, call)
        for other in [call, *changers][:_MOST_OVERLAPS] if site.is_first and call.uses else ():
            if not self._evidence.is_riddled(site):
                found += await self._overlap(site, run, other)
        if result and (derived := self._walking(site, result)):
            found += await self.race(derived, run, local)
        return found

    def _changers(self, site: Site, local: Sequence[tuple[str, Call]]) -> list[Call]:
        """Those that take no argument come first, since `clear` and `close` are among them."""
        calls = (one for group in self.groups(site, local) for one in group if one.receiver)
        own = {one.name: one for one in calls if one.name not in self._repertoire.readers}
        ordered = sorted(own.values(), key=lambda one: (not one.text.endswith("()"), one.name))
        return ordered[:_MOST_CHANGERS]

    async def _at_edges(self, site: Site, run: Try) -> list[Race]:
        waiting, found = list(variants(site.call, _EDGES)), list[Race]()
        for _ in range(_MOST_CRASHES):
            if waiting and self._ledger.has_time:
                answer = await site.run(run, "probe", waiting, list(map(Call, site.setup)))
                found += self._ledger.errors_among(site, answer, waiting)
                waiting = waiting[len(answer.outcome.get("calls", [])) + 1 :]
        return found

    async def _with_callbacks(self, site: Site, run: Try, changers: list[Call]) -> list[Race]:
        """Twice each, since the second call may meet what the first has stored."""
        actions = [one for one in changers if _is_expression(one.text)][:_MOST_OVERLAPS]
        forms = [f"self_clearing(_, {patience})" for patience in (0, 1)]
        forms += [f"Meddler(_, lambda: {one.text}, {n})" for one in actions for n in (0, 1)]
        modules = (*site.modules, *(name for one in actions for name in one.modules))
        site, found = replace(site, setup=(*_meddling(), *site.setup), modules=modules), []
        for call in variants(site.call, forms):
            if self._ledger.has_time:
                answer = await site.run(run, "probe", [call, call], [])
                found += self._ledger.errors(site, answer, call, call, "argument")
        return found

    async def _overlap(self, site: Site, run: Try, other: Call) -> list[Race]:
        if not all(self.may_share(site.things[one]) for one in other.uses if one in site.things):
            return []
        answer = await site.run(run, "overlap", [site.call], [other])
        is_alone = answer.ruled and (await site.run(run, "overlap", [site.call, other])).ruled
        sharing = "nothing" if is_alone else site.sharing(site.call, other)
        self._ledger.count(site, [other], sharing)
        return self._evidence.errors(
            site, answer, (site.call, other), sharing, at_once=not is_alone
        )


def _is_expression(text: str) -> bool:
    with contextlib.suppress(SyntaxError, ValueError):
        return bool(ast.parse(text, mode="eval"))
    return False
