"""The variables that give a sanitizer's runtime its options and its suppressions."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ci_toolkit.records import RuleRecord
from ci_toolkit.sanitizer.description import Sanitizer
from ci_toolkit.sanitizer.options import format_options
from ci_toolkit.sanitizer.suppressions import render_rules, type_of


class RuntimeVariables:
    def __init__(
        self,
        sanitizer: Sanitizer,
        rules: Iterable[RuleRecord],
        folder: Path,
        symbolizer: Path | None,
        *,
        judged: bool = True,
    ) -> None:
        """Writes into `folder` a file of rules for each part.

        Where reports are not `judged`, the runtime also gets the rules that it would not count.
        """
        self._parts, rules = sanitizer.parts, list(rules)
        self._rule_files = {part.variable: folder / f"{part.variable}.txt" for part in self._parts}
        self._symbolizer = {"external_symbolizer_path": str(symbolizer or "")}
        for part in self._parts:
            types = (*part.runtime_rules, *(() if judged else part.uncounted_rules))
            own = (rule for rule in rules if type_of(rule) in types)
            self._rule_files[part.variable].write_text(render_rules(own), encoding="utf-8")

    def with_options(self, options: Mapping[str, str], separator: str = " ") -> dict[str, str]:
        """A part ignores the others' options, and keeps the values that it requires."""
        variables = {}
        for part in self._parts:
            own = {k: v for k, v in part.options.required.items() if k in options}
            own["suppressions"] = str(self._rule_files[part.variable])
            variables[part.variable] = format_options(
                {**options, **own, **self._symbolizer}, separator
            )
        return variables
