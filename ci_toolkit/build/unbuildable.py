"""What a failed build's output tells: which requirement failed, and which Python it wants."""

import re
from collections.abc import Sequence

from ci_toolkit.errors import BuildError
from ci_toolkit.sources.requirements import Pinned

_FAILED_PACKAGE = re.compile(r"Failed to (?:download and )?build `([\w.-]+)")
_COMPLAINT = re.compile(r"error|requires?|needs?|support|upgrade", re.IGNORECASE)
# Not in a path or a file name, such as python3.14/ or pkg-3.14.tar.gz.
_PYTHON_SERIES = re.compile(r"\b(?:C?Python|free-thread)\b[^/]*?(?<![\w./-])3\.(\d\d)t?\b", re.I)


class UnbuildableRequirement(BuildError):
    """A requirement has no wheel for this interpreter, and its source does not build."""

    def __init__(self, package: Pinned, cause: BuildError) -> None:
        super().__init__(
            f"{package.name} {package.version} has no wheel for this Python, and its source "
            "does not build.",
            hint=cause.hint,
            detail=cause.detail,
        )
        self.package = package


def failed_package(output: str, packages: Sequence[Pinned]) -> Pinned | None:
    """The one of `packages` that uv could not build."""
    names = _FAILED_PACKAGE.findall(output)
    return next((pin for name in names for pin in packages if pin.name == name), None)


def newer_python_hint(output: str, series: str) -> str:
    """Names the `--python` to use, if a complaint in the output names a newer one than ours."""
    ours = int(series.split(".")[1])
    for line in filter(_COMPLAINT.search, output.splitlines()):
        if _PYTHON_SERIES.search(line):
            named = map(int, re.findall(r"(?<![\w./-])3\.(\d\d)t?\b", line))
            if newer := [minor for minor in named if minor > ours]:
                return f"It asks for a newer Python: add --python 3.{min(newer)}."
    return ""
