"""Takes the locks out of real packages, one at a time, and sees whether exploring notices.

    python benchmarks/removed_locks.py [--keep FOLDER] [--python PYTHON] [--most N] [NAME...]

Each package is built once, with every lock behind a switch. A removal is found if exploring gives a
finding that the whole package does not, with a frame between that lock and the file's next. A run
is stopped there. Not every removal makes a race, so read the source of those that are not found.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from real_packages import fetch

from ci_toolkit.findings.identity import finding_id
from ci_toolkit.sanitizer.model import Report
from ci_toolkit.sanitizer.parser import parse_text

_SLOW_IN_MULTIDICT = (
    "hypothesis benchmarks leak thread deadlock mypy circular py- many_dup huge large"
)
# With the arguments that leave out tests which only take time, or race on purpose.
PACKAGES = {
    "bitarray": ("3.13.0", ["--ignore=bitarray/test_free_threading.py"]),
    "multidict": ("6.9.0", ["-k", f"not ({' or '.join(_SLOW_IN_MULTIDICT.split())})"]),
    "xxhash": ("4.1.0", ["-k", "not (benchmark or pyright or thread or interpreters)"]),
    "mmh3": ("5.2.0", ["--ignore=tests/test_free_threading.py"]),
    "wrapt": ("2.5.2", ["tests/core", "-k", "not thread"]),
    "simplejson": ("4.3.0", []),
    "pyppmd": ("1.3.1", ["-k", "not (benchmark or fuzzer or chunks or 1048576 or 16777216)"]),
    "inflate64": ("1.0.4", []),
}
SWITCHES = r"""
#ifndef SWITCHES
#define SWITCHES
#include <Python.h>
static const char *removed_lock = "";
static __thread int locks_skipped __attribute__((unused));
__attribute__((constructor)) static void read_switch(void) {
    if (getenv("REMOVED_LOCK")) removed_lock = getenv("REMOVED_LOCK");
}
#define LOCK_AT(line) "lock in " __FILE__ " at " #line ";"
#define REMOVED_AT(line) (!strcmp(removed_lock, LOCK_AT(line)))
#define REMOVED REMOVED_AT(__LINE__)
#define SWITCHED_Py_BEGIN_CRITICAL_SECTION(a) { PyCriticalSection _py_cs; int _on = !REMOVED; \
    if (_on) PyCriticalSection_Begin(&_py_cs, (PyObject *)(a))
#define SWITCHED_Py_END_CRITICAL_SECTION() if (_on) PyCriticalSection_End(&_py_cs); }
#define SWITCHED_Py_BEGIN_CRITICAL_SECTION2(a, b) \
    { PyCriticalSection2 _py_cs2; int _on2 = !REMOVED; \
    if (_on2) PyCriticalSection2_Begin(&_py_cs2, (PyObject *)(a), (PyObject *)(b))
#define SWITCHED_Py_END_CRITICAL_SECTION2() if (_on2) PyCriticalSection2_End(&_py_cs2); }
#define SWITCHED_PyMutex_Lock(m) (REMOVED ? (void)locks_skipped++ : PyMutex_Lock(m))
#define SWITCHED_PyMutex_Unlock(m) (locks_skipped ? (void)locks_skipped-- : PyMutex_Unlock(m))
#define SWITCHED_PyThread_acquire_lock(m, how) \
    (REMOVED ? ++locks_skipped : PyThread_acquire_lock(m, how))
#define SWITCHED_PyThread_release_lock(m) \
    (locks_skipped ? (void)locks_skipped-- : PyThread_release_lock(m))
#endif
"""
_USE = re.compile(
    r"(?<!define )\b(?=(?:Py_(?:BEGIN|END)_CRITICAL_SECTION2?|PyMutex_(?:Lock|Unlock)"
    r"|PyThread_(?:acquire|release)_lock)\()"
)
_SITE = re.compile(rb"lock in (\S+) at (\d+);")
_PRINT_LIBRARIES = """
find -L "$(python -c 'import site; print(site.getsitepackages()[0])')" -name '*.so' -exec cat {} +
"""
_LONGEST_REACH = 150  # lines


def add_switches(project: Path) -> None:
    if (header := project / "switches.h").exists():
        return
    for path in project.rglob("*.[ch]"):
        text = path.read_text("latin-1")
        if path.name != "pythoncapi_compat.h" and _USE.search(text):
            start = f'#define PY_SSIZE_T_CLEAN\n#include "{os.path.relpath(header, path.parent)}"\n'
            path.write_text(f"{start}#line 1\n{_USE.sub('SWITCHED_', text)}", "latin-1")
    header.write_text(SWITCHES)


def explored_reports(out: Path) -> Iterator[Report]:
    events = out / "events.jsonl"
    for line in events.read_text().split("\n")[:-1] if events.exists() else ():
        if '"pair":{' in line and '"event":"log"' in line:
            yield from parse_text((out / json.loads(line)["path"]).read_text()).reports


def explore(
    python: str, project: Path, out: Path, lock: str, arguments: list[str]
) -> subprocess.Popen:
    command = [python, "-m", "ci_toolkit", "test", "--explore", "--install-deps", "--out", out]
    with out.with_suffix(".txt").open("w") as log:
        return subprocess.Popen(
            [*command, "--", *arguments],
            cwd=project,
            env={**os.environ, "REMOVED_LOCK": lock},
            stdout=log,
            stderr=log,
        )


def sites_of(python: str, project: Path) -> list[tuple[str, int]]:
    command = [python, "-m", "ci_toolkit", "run", ".", "--", "sh", "-c", _PRINT_LIBRARIES]
    found = _SITE.findall(subprocess.run(command, cwd=project, capture_output=True).stdout)
    return sorted({(file.decode(), int(line)) for file, line in found})


def is_noticed(run: subprocess.Popen, out: Path, known: set[str], file: str, reach: range) -> bool:
    is_found = False
    while not is_found and run.returncode is None:
        time.sleep(0.5)
        run.poll()
        news = (one for one in explored_reports(out) if finding_id(one) not in known)
        frames = (frame for one in news for stack in one.accesses for frame in stack.frames)
        is_found = any(Path(f.file).name == Path(file).name and f.line in reach for f in frames)
    run.send_signal(signal.SIGINT)
    run.wait()
    return is_found


def rows(name: str, work: Path, options: argparse.Namespace) -> Iterator[str]:
    version, arguments = PACKAGES[name]
    project = fetch(name, version, work / f"{name}-{version}")
    add_switches(project)
    runs = Path(tempfile.mkdtemp(dir=project.parent, prefix="runs-"))
    explore(options.python, project, runs / "whole", "", arguments).wait()
    known = set(map(finding_id, explored_reports(runs / "whole")))
    sites = sites_of(options.python, project)
    yield f"| {name} {version} | {len(sites)} locks | {len(known)} findings with all | |"
    count = min(options.most or len(sites), len(sites))
    for number in (turn * len(sites) // count for turn in range(count)):
        file, line = sites[number]
        following = (at for other, at in sites[number + 1 :] if other == file)
        reach = range(line, min(next(following, line + _LONGEST_REACH), line + _LONGEST_REACH))
        out, began = runs / f"{Path(file).stem}-{line}", time.monotonic()
        run = explore(options.python, project, out, f"lock in {file} at {line};", arguments)
        verdict = "found" if is_noticed(run, out, known, file, reach) else "not found"
        yield f"| {name} | {file}:{line} | {verdict} | {time.monotonic() - began:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is kept")
    parser.add_argument("--python", default=sys.executable, help="one that has another release")
    parser.add_argument("--most", type=int, metavar="N", help="take N of each, evenly spaced")
    parser.add_argument("packages", nargs="*", default=list(PACKAGES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.packages:
            for row in rows(name, (options.keep or Path(scratch)).resolve(), options):
                print(row, flush=True)


if __name__ == "__main__":
    main()
