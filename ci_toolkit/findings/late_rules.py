"""The rules that the runtime has not applied to a report, and that are applied afterwards.

To the runtime, CPython's `race_top:sock_close` also means a project's `ws_sock_close`, and no rule
can name both a function and its library. So it never gets a library's own rules.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ci_toolkit.findings.stacks import (
    is_promised_safe,
    own_frames,
    readies_static_type,
    telling_frame,
)
from ci_toolkit.records import NativeModule, RuleRecord
from ci_toolkit.sanitizer.description import PARTS
from ci_toolkit.sanitizer.matching import matching_rule
from ci_toolkit.sanitizer.model import Frame, Report, Stack
from ci_toolkit.sanitizer.names import base_name
from ci_toolkit.sanitizer.suppressions import type_of


class _Scope:
    """Some libraries, and the rules that are about their code."""

    def __init__(self, libraries: Sequence[str], modules: Sequence[NativeModule]) -> None:
        self.rules: list[RuleRecord] = []
        self._known = {module.file for module in modules}
        # Code that is not instrumented is nobody's to fix by a report, so it spoils no rule.
        self._foreign = {m.file for m in modules if m.instrumented and m.owner not in libraries}

    def _is_foreign(self, frame: Frame) -> bool:
        module = base_name(frame.module)
        if module in self._known:
            return module in self._foreign
        return frame.origin == "code" and bool(frame.line)

    def _own_part(self, stack: Stack) -> Stack:
        """What the libraries did: from the access down to the first frame of somebody else's."""
        own = stack._replace(
            frames=tuple(takewhile(lambda f: not self._is_foreign(f), stack.frames))
        )
        return own if own == stack or own_frames(own) else stack._replace(frames=())

    def _is_others_doing(self, stack: Stack) -> bool:
        if readies_static_type(stack):
            return True
        frame = telling_frame(stack)
        return frame is not None and self._is_foreign(frame) and not is_promised_safe(stack)

    def hiding(self, report: Report) -> RuleRecord | None:
        """A library's rule does not excuse what its caller got wrong, on either side of a race."""
        if any(map(self._is_others_doing, report.accesses)):
            return None
        is_foreign = report.variable and base_name(report.variable[1]) in self._foreign
        own = replace(
            report,
            stacks=tuple(map(self._own_part, report.stacks)),
            variable=None if is_foreign else report.variable,
        )
        return matching_rule(own, self.rules)


class LateRules:
    def __init__(self, rules: Sequence[RuleRecord], modules: Sequence[NativeModule]) -> None:
        self._unscoped = [rule for rule in rules if not rule.libraries]
        given = {name for part in PARTS.values() for name in part.runtime_rules}
        self._not_given = [rule for rule in self._unscoped if type_of(rule) not in given]
        self._scopes: dict[tuple[str, ...], _Scope] = {}
        for rule in rules:
            if rule.libraries:
                if rule.libraries not in self._scopes:
                    self._scopes[rule.libraries] = _Scope(rule.libraries, modules)
                self._scopes[rule.libraries].rules.append(rule)

    def hiding(self, report: Report, *, unsuppressed: bool) -> RuleRecord | None:
        """`unsuppressed`: its process had lost its options, and so applied no rule at all."""
        if report.is_planted:  # the runtime has seen it, which is all that it is there to show
            return None
        if rule := matching_rule(report, self._unscoped if unsuppressed else self._not_given):
            return rule
        return next(filter(None, (scope.hiding(report) for scope in self._scopes.values())), None)
