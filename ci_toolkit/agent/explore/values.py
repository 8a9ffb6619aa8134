"""How an object or a call is written down, so that another process can make it again.

The host imports this module too.
"""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

HOLE = "\0"  # no repr holds one
SHAPES_PER_OPERATION = 24
_IDEAL_LENGTH = 40


class Value(NamedTuple):
    """Either source `text` with a HOLE for each part, or a call of `operation` on the parts.

    With neither, it is a native object whose making was not seen.
    """

    text: str = ""
    parts: tuple["Value", ...] = ()
    kind: str = ""  # the key of a native type, or the name of any other type
    operation: str = ""  # a key; a method's object is the first part
    keywords: tuple[str, ...] = ()  # of the last parts
    steps: tuple["Value", ...] = ()  # calls that were then made on it
    module: str = ""  # which the text needs imported

    @classmethod
    def load(cls, data: list[Any]) -> "Value":
        """From what JSON makes of one."""
        text, parts, kind, operation, keywords, steps, module = data
        parts, steps = tuple(map(cls.load, parts)), tuple(map(cls.load, steps))
        return cls(text, parts, kind, operation, tuple(keywords), steps, module)

    @property
    def is_unknown(self) -> bool:
        return not self.text and not self.operation

    def walk(self) -> Iterator["Value"]:
        yield self
        for inner in (*self.parts, *self.steps):
            yield from inner.walk()

    def length(self) -> int:
        """About that of its source."""
        return len(self.text) + 4 + sum(map(Value.length, self.parts + self.steps))

    def shape(self, depth: int = 2) -> str:
        """Alike for values that probably take native code down the same path."""
        if not self.parts and not self.operation:
            return self.text if self.text in _EDGES else self.kind + "-" * (self.text[:1] == "-")
        inner = [part.shape(depth - 1) for part in self.parts] if depth else []
        if not self.operation:
            inner = sorted(set(inner))
        return f"{self.operation or self.kind}({','.join([*inner, *self.keywords])})" + (
            "+" * bool(self.steps)
        )


_EDGES = frozenset(("0", "''", "b''", "[]", "{}", "()", "True", "False"))
# As a step's first part, the object that it is a step of. As a later part, the call's first.
ITSELF = Value("<itself>", kind="itself")


class Sample(NamedTuple):
    call: Value  # its kind is that of its result
    test: str  # empty for an import
    by_chance: bool = False  # that test had drawn bytes that no seed decides


class Lesson(NamedTuple):
    """What one test taught, or the imports."""

    test: str
    samples: list[Sample]
    missed_own_calls: bool  # those that it made after it had started a thread
    missed_others_calls: bool  # those that other threads made

    @classmethod
    def load(cls, data: list[Any]) -> "Lesson":
        """From what JSON makes of one."""
        test, samples, *missed = data
        return cls(test, [Sample(Value.load(call), *rest) for call, *rest in samples], *missed)


class Samples:
    """For each operation, the best sample of each of a few shapes.

    What is kept does not depend on the order of arrival, and so not on which worker ran a test.
    Samples that came by chance differ from run to run, so they serve only where there is no other.
    """

    def __init__(self) -> None:
        self._kept: dict[str, dict[tuple[bool, int], tuple[bool, int, Sample]]] = {}

    def add(self, sample: Sample) -> bool:
        """Whether it is kept."""
        shapes = self._kept.setdefault(sample.call.operation, {})
        shape = sample.by_chance, zlib.crc32(sample.call.shape().encode(errors="replace"))
        # A test's is better than an import's, since that test can lend its object.
        entry = (not sample.test, abs(sample.call.length() - _IDEAL_LENGTH), sample)
        if shape in shapes and shapes[shape] <= entry:
            return False
        shapes[shape] = entry
        if len(shapes) > SHAPES_PER_OPERATION:
            del shapes[max(shapes)]
        return shape in shapes

    def of(self, operation: str) -> list[Sample]:
        samples = [sample for *_, sample in sorted(self._kept.get(operation, {}).values())]
        return [sample for sample in samples if not sample.by_chance] or samples

    def __iter__(self) -> Iterator[Sample]:
        return (sample for operation in sorted(self._kept) for sample in self.of(operation))
