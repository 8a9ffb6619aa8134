"""What a trace shows to have failed."""

import pytest

from ci_toolkit.build.compiling.trace import Trace
from ci_toolkit.build.compiling.unchecked_code import UncheckedCode
from tests.repositories import write_files

EXTENSION = "fast.cpython-313t-x86_64-linux-gnu.so"


def traced(folder, *calls, **files):
    """Each call is `STATUS ACTION OUTPUT INPUT...`, made in folder/src."""
    words = map(str.split, calls)
    lines = ("\t".join([*one[:2], str(folder / "src"), *one[2:]]) + "\n" for one in words)
    return Trace(write_files(folder / "trace", {"calls.1": "".join(lines), **files}))


@pytest.mark.parametrize(
    ("calls", "output", "expected"),
    [
        (["0 compile a.o a.c"], "", set()),
        (["1 compile a.o a.c"], "", {"a.c"}),
        (["1 compile a.o a.c", "0 compile b.o a.c"], "", set()),
        (["1 compile fast.o fast.c"], "", {"fast.pyx"}),
        (["1 compile probe.o probe.c"], "", set()),
        (["1 compile build/meson-private/a.o a.c"], "", set()),
        ([f"1 library {EXTENSION} a.o"], "", {EXTENSION}),
        ([], 'warning: building extension "pkg.fast" failed', {"pkg.fast"}),
    ],
    ids=["fine", "failed", "retried", "generated", "probe", "tried-out", "link", "given-up"],
)
def test_only_the_projects_own_lasting_failures_count(tmp_path, calls, output, expected):
    gaps = UncheckedCode(tmp_path / "src", ["a.c", "fast.pyx"], traced(tmp_path, *calls))
    assert gaps.not_built(output) == expected
