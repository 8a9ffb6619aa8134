"""Times `build-tsan numpy` against the plain steps, from empty caches and at the same versions.

    python benchmarks/build_time.py [--keep FOLDER] [--simd]

It takes about 50 minutes on two cores. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ci_toolkit.build.system import diagnose
from ci_toolkit.cache.archives import unpack
from ci_toolkit.cache.store import Store
from ci_toolkit.machine import usable_cores
from ci_toolkit.sanitizer.description import QUIET_VARIABLES

EDITED_FILE = "numpy/_core/src/multiarray/methods.c"

PLAIN_CPYTHON = """
./configure --prefix="$PREFIX" --disable-gil --with-thread-sanitizer
make -j"$JOBS"
make install -j"$JOBS"
tar -czf "$PREFIX.tgz" -C "$PREFIX" .
"""
PLAIN_NUMPY = """
python3 -m pip install {requirements}
python3 -m pip wheel . --no-build-isolation --wheel-dir "$PREFIX.wheels" \
    -Csetup-args=-Db_sanitize=thread -Csetup-args=-Dbuildtype=debugoptimized
"""


def build(cache: Path, *options: str, expect: list[str], simd: str = "off") -> float:
    """Seconds for one `build-tsan numpy`, which must do just what is expected of it."""
    command = [sys.executable, "-m", "ci_toolkit", "build-tsan", "numpy", "--json"]
    command += [f"--option=numpy.simd={simd}"]
    started = time.monotonic()
    printed = subprocess.check_output([*command, f"--cache-dir={cache}", *options])
    seconds = time.monotonic() - started
    statuses = [step["status"] for step in json.loads(printed)["steps"]]
    if statuses != expect:
        sys.exit(f"Expected {expect}, got {statuses}.")
    return seconds


def unpack_source(cache: Path, name: str, folder: Path) -> Path:
    """The very archive that our build downloaded."""
    records = ((entry, entry.record) for entry in Store(cache).all_entries())
    entry = next(e for e, record in records if (record.name, record.kind) == (name, "source"))
    unpack(entry.path / "archive", folder, name)
    return next(folder.iterdir())


def build_requirements(cache: Path) -> list[str]:
    records = (entry.record for entry in Store(cache).all_entries())
    inputs = next(r.inputs for r in records if (r.name, r.kind) == ("numpy", "recipe"))
    label = "build requirement "
    return [f"{k.removeprefix(label)}=={v}" for k, v in inputs.items() if k.startswith(label)]


def time_ours(work: Path) -> dict[str, float]:
    cache, remote = work / "cache", f"--remote-cache={work / 'remote'}"
    cached = ["cached", "cached"]
    times = {"cold": build(cache, expect=["built", "built"])}
    times["nothing to do"] = statistics.median(build(cache, expect=cached) for _ in range(5))
    build(cache, remote, "--push", expect=cached)
    times["from the remote cache"] = build(work / "empty", remote, expect=["downloaded"] * 2)

    checkout = unpack_source(cache, "numpy", work / "checkout")
    build(cache, f"--source=numpy={checkout}", expect=["cached", "built"])
    with (checkout / EDITED_FILE).open("a") as file:
        file.write("int edited_by_the_benchmark(void) { return 1; }\n")
    times["one edit"] = build(cache, f"--source=numpy={checkout}", expect=["cached", "built"])
    return times


def time_plain(work: Path) -> dict[str, float]:
    """Downloads of the two sources are not counted here, though they are for our build."""
    cache, prefix, toolchain = work / "cache", work / "plain", diagnose(()).toolchain
    assert toolchain is not None
    variables = os.environ | {
        "CC": str(toolchain.cc),
        "CXX": str(toolchain.cxx),
        "JOBS": str(usable_cores()),
        "PREFIX": str(prefix),
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_NO_CACHE_DIR": "1",
        **QUIET_VARIABLES,
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    numpy_steps = PLAIN_NUMPY.format(requirements=shlex.join(build_requirements(cache)))
    times = {}
    for name, script in (("cpython", PLAIN_CPYTHON), ("numpy", numpy_steps)):
        source = unpack_source(cache, name, work / f"plain-{name}")
        log = work / f"plain-{name}.log"
        started = time.monotonic()
        with log.open("w") as file:
            done = subprocess.run(
                ["sh", "-exc", script], cwd=source, env=variables, stdout=file, stderr=file
            )
        if done.returncode:
            sys.exit(f"The plain steps for {name} failed:\n{log.read_text()[-3000:]}")
        times[name] = time.monotonic() - started
        print(f"plain {name}: {times[name]:.0f} s", file=sys.stderr)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is kept")
    parser.add_argument("--simd", action="store_true", help="also a cold build with SIMD kernels")
    arguments = parser.parse_args()
    kept = arguments.keep
    with tempfile.TemporaryDirectory() as scratch:
        work = kept.resolve() if kept else Path(scratch, "work")
        work.mkdir(parents=True)
        ours = time_ours(work)
        if arguments.simd:
            ours["cold, with SIMD kernels"] = build(work / "simd", expect=["built"] * 2, simd="on")
        print(f"ours: {ours}", file=sys.stderr)
        plain = sum(time_plain(work).values())
    print(f"| Build | Time | Ratio |\n|---|---|---|\n| plain steps | {plain:.0f} s | 1 |")
    for name, seconds in ours.items():
        print(f"| {name} | {seconds:.1f} s | {seconds / plain:.2g} |")


if __name__ == "__main__":
    main()
