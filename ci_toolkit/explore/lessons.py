"""What the tests taught, from the lines that agent/explore/learning.py wrote."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ci_toolkit.agent.explore.values import Lesson, Samples, Value
from ci_toolkit.explore.source import Pair

_MOST_TEACHERS = 6


def _essence(call: Value) -> object:
    """What stays of a call when it is moved to another object."""
    return call.operation, call.keywords, call.parts[1:] or call.parts


@dataclass
class Lessons:
    samples: Samples = field(default_factory=Samples)

    @classmethod
    def of(cls, taught: Iterable[Lesson], holds_secret: Callable[[str], bool]) -> "Lessons":
        """A sample with a secret is dropped, since it could end up in a reproducer."""
        lessons = cls()
        for sample in (sample for lesson in taught for sample in lesson.samples):
            if not holds_secret(" ".join(one.text for one in sample.call.walk())):
                lessons.samples.add(sample)
        return lessons

    @cached_property
    def _tests(self) -> dict[object, str]:
        tests: dict[object, str] = {}
        for call, test, _ in self.samples:
            for value in call.walk():
                for key in (value, _essence(value)) if value.operation else ():
                    tests.setdefault(key, test)
            tests.setdefault(call.operation, test)
        return tests

    def teachers(self, pair: Pair) -> list[str]:
        """The tests from which a later run would learn this pair again."""
        values = (one for call in (*pair.shared, pair.first, pair.second) for one in call.walk())
        found = (
            self._tests.get(one) or self._tests.get(_essence(one)) or self._tests.get(one.operation)
            for one in values
            if one.operation
        )
        return list(dict.fromkeys(filter(None, found)))[:_MOST_TEACHERS]
