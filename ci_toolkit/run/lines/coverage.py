"""Sums up a run's native lines: those that two unordered threads ran, and why the rest were not."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ci_toolkit import events
from ci_toolkit.environment.model import Environment
from ci_toolkit.environment.project_code import target_modules
from ci_toolkit.redaction import redact
from ci_toolkit.run.lines.block_map import BlockMap, block_map
from ci_toolkit.run.lines.sources import Line, Sources
from ci_toolkit.run.lines.tables import Flag, Table, Tables

_CONTEXT_LINES, _MOST_SOURCE_LINES = 3, 20_000


def _by_the_tests(table: Table, block: int) -> str:
    if table.flags[block] & Flag.IN_THREADS:
        return "the threads that ran it were ordered, as by a join or a lock of the test's"
    return "only one thread ran it"


class Coverage:
    def __init__(self, environment: Environment, workspace: Path, folder: Path) -> None:
        own = {one for one in target_modules(environment) if one.instrumented}
        self._environment, self.sources = environment, Sources(environment, workspace)
        self.tables = Tables(folder, {one.file for one in own})
        self.explain: Callable[[Table, int], str] = _by_the_tests  # exploring knows more
        # Beside the tests, since the first time takes seconds for a large library.
        self._pool = ThreadPoolExecutor(1)
        files = (path for path, one in environment.native_files.items() if one in own)
        self._maps = {path: self._pool.submit(self._read_map, path) for path in files}

    def _read_map(self, library: Path) -> BlockMap:
        environment = self._environment
        assert environment.symbolizer
        build = " ".join(one.key for one in environment.record.libraries if one.role == "target")
        cache = environment.scratch / "block-maps"
        return block_map(library, build, self.sources, environment.symbolizer, cache)

    def map_of(self, table: Table) -> BlockMap | None:
        """None for a library that a test has built under the name of one of the project's."""
        maps = (one.result() for path, one in self._maps.items() if path.name == table.library)
        return next((one for one in maps if one.count == table.count), None)

    def _blocks_by_line(self) -> dict[Line, list[tuple[Table, int]]]:
        blocks = defaultdict[Line, list[tuple[Table, int]]](list)
        functions: dict[tuple[str, int], Line] = {}  # a macro's line may be in several
        for table in self.tables.all():
            reached = table.reached()
            if not (reached and (lines := self.map_of(table))):
                continue
            by_index = defaultdict[int, list[tuple[Table, int]]](list)
            for block in reached:
                for index in lines.line_indexes(block):
                    by_index[index].append((table, block))
            for line, own in zip(map(lines.line_at, by_index), by_index.values(), strict=True):
                blocks[functions.setdefault(line[:2], line)] += own
        return blocks

    def not_raced(self) -> dict[Line, list[tuple[Table, int]]]:
        """With the blocks of each that a test ran."""
        return {line: own for line, own in self._blocks_by_line().items() if not _is_raced(own)}

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def summary(self, secrets: list[str]) -> events.NativeLines:
        raced = defaultdict[str, list[int]](list)
        rest = defaultdict[tuple[str, str, str], list[int]](list)
        for line, blocks in sorted(self._blocks_by_line().items()):
            if _is_raced(blocks):
                raced[line.file].append(line.number)
            else:
                rest[line.file, line.function, self.explain(*blocks[0])].append(line.number)
        source = defaultdict[str, dict[int, str]](dict)
        around = [(file, one) for (file, *_), numbers in rest.items() for one in numbers if raced]
        for file, number in around[: _MOST_SOURCE_LINES // _CONTEXT_LINES]:
            source[file] |= self.sources.text(
                file, number - _CONTEXT_LINES, number + _CONTEXT_LINES
            )
        return events.NativeLines(
            raced={file: tuple(numbers) for file, numbers in raced.items()},
            not_raced=tuple(
                events.NotRaced(file=file, function=function, lines=tuple(numbers), reason=reason)
                for (file, function, reason), numbers in rest.items()
            ),
            source={
                file: dict(
                    zip(own, redact("\n".join(own.values()), secrets).split("\n"), strict=False)
                )
                for file, own in source.items()
            },
        )


def _is_raced(blocks: list[tuple[Table, int]]) -> bool:
    raced = Flag.RACED.value
    return any(table.flags[block] & raced for table, block in blocks)
