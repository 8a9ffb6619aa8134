"""After an edit of C or C++ files, finds the compiler commands of the last build that it affects.

Running only those spares the start of a back end, and all else that it does. That is right only if
nothing but those commands stood between the edited files and the libraries in the wheel.
"""

import base64
import csv
import functools
import hashlib
import io
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from ci_toolkit.build.compiling.logs import StepLog
from ci_toolkit.build.compiling.trace import Record, Trace

_READING, _WRITING = ("r", "p"), ("w", "a")


@dataclass(eq=False)
class Command:
    position: int  # of its start, among the build's records
    cwd: str
    words: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)  # a bare name has the build's own value
    reads: set[str] = field(default_factory=set)  # or only looks for

    @functools.cached_property
    def output(self) -> str:
        named = [word for option, word in pairwise(self.words) if option == "-o"]
        return os.path.realpath(os.path.join(self.cwd, named[-1])) if named else ""

    def variables(self, own: Mapping[str, str]) -> dict[str, str]:
        parts = (one.partition("=") for one in self.settings)
        return {name: value if sign else own.get(name, "") for name, sign, value in parts}


class _History:
    """Who read and wrote what. `None` stands for all that is no shim, such as the back end."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.commands: list[Command] = []
        self.writes: dict[str, list[tuple[int, Command | None]]] = {}
        self.opened_by_others, self.loaded = set[str](), set[str]()
        running, real = dict[str, Command](), functools.cache(os.path.realpath)
        for position, (run, letter, text) in enumerate(records):
            command = running.get(run)
            if letter == "c":
                running[run] = Command(position, text)
                self.commands.append(running[run])
            elif letter in _WRITING:
                self.writes.setdefault(real(text), []).append((position, command))
            elif letter == "x":
                self.loaded.add(os.path.basename(text))
            elif command and letter in _READING:
                command.reads.add(real(text))
            elif command and letter in "ve":
                (command.words if letter == "v" else command.settings).append(text)
            elif letter == "r":
                self.opened_by_others.add(real(text))

    def has_lost_input(self, command: Command, scratch: str) -> bool:
        """Whether the build went on to replace or remove a file that this one had."""
        for path in self.writes.keys() & {*command.reads, command.output}:
            by_others = [position for position, who in self.writes[path] if who is not command]
            if by_others and not path.startswith(scratch):
                is_replaced = os.path.isfile(path) and by_others[-1] > command.position
                if is_replaced or not os.path.exists(path):
                    return True
        return False


def commands_for(trace: Trace, edited: Iterable[Path], scratch: Path) -> list[Command]:
    """In their order. There are none if more than those would have to run.

    What lies in `scratch` is no input. It holds the compiler's own cache.
    """
    history = _History(trace.records(again=False))
    for again in _History(trace.records(again=True)).commands:  # an edit may have added a header
        for command in history.commands:
            if (command.cwd, command.words) == (again.cwd, again.words):
                command.reads |= again.reads
    sources = set(map(os.path.realpath, edited))
    stale, chosen = set(sources), list[Command]()
    for command in history.commands:
        if command.reads & stale:
            chosen.append(command)
            stale.add(command.output)
    used = {path for one in chosen for path in one.reads - {one.output}}
    shared = _libraries_of(chosen)
    obstacles = (
        stale - used - shared,  # a probe's result, or a file that no compiler has read
        (stale - shared) & history.opened_by_others,  # as for an archive, or a version number
        sources & history.writes.keys(),
        history.loaded & set(map(os.path.basename, shared)),  # as for generating stubs
        any(who is None for path in stale for _, who in history.writes.get(path, ())),
        any("-" in one.words or not os.path.isfile(one.output) for one in chosen),
        any(history.has_lost_input(one, f"{scratch.resolve()}/") for one in chosen),
    )
    return [] if any(obstacles) else chosen


def _libraries_of(commands: Iterable[Command]) -> set[str]:
    return {one.output for one in commands if "-shared" in one.words}


def run(
    commands: Sequence[Command],
    log: StepLog,
    watched: Sequence[str],
    variables: Mapping[str, str],
    jobs: int,
) -> None:
    """Each as soon as those have ended whose output it reads."""

    def run_one(command: Command, before: list[Future[None]]) -> None:
        for future in before:
            future.result()
        own, doing = command.variables(variables), f"making {Path(command.output).name} again"
        log.run([*watched, *command.words], env=own, cwd=Path(command.cwd), doing=doing)

    futures: dict[Command, Future[None]] = {}
    with ThreadPoolExecutor(jobs) as pool:
        for command in commands:
            before = [future for one, future in futures.items() if one.output in command.reads]
            futures[command] = pool.submit(run_one, command, before)
    for future in futures.values():
        future.result()


def _record_hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def places_in(wheel: Path, commands: Iterable[Command]) -> dict[str, str]:
    """The wheel's members that are copies of their libraries. Nothing unless each has one."""
    libraries = _libraries_of(commands)
    by_content = {Path(one).read_bytes(): one for one in libraries}
    sizes = set(map(len, by_content))
    with zipfile.ZipFile(wheel) as archive:
        members = (one for one in archive.infolist() if one.file_size in sizes)
        copies = {one.filename: by_content.get(archive.read(one), "") for one in members}
    places = {member: library for member, library in copies.items() if library}
    return places if set(places.values()) == libraries else {}


def write_with(wheel: Path, places: Mapping[str, str], target: Path) -> None:
    """A copy of the wheel, with these members taken from their files."""
    contents = {member: Path(library).read_bytes() for member, library in places.items()}
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            content = contents.get(member.filename) or old.read(member)
            if member.filename.partition("/")[2] == "RECORD" and ".dist-info/" in member.filename:
                content = _with_new_rows(content, contents)
            new.writestr(member, content, compresslevel=1)


def _with_new_rows(record: bytes, contents: Mapping[str, bytes]) -> bytes:
    rows = {name: [name, _record_hash(one), str(len(one))] for name, one in contents.items()}
    text = io.StringIO()
    old = filter(None, csv.reader(io.StringIO(record.decode())))
    csv.writer(text, lineterminator="\n").writerows(rows.get(row[0], row) for row in old)
    return text.getvalue().encode()
