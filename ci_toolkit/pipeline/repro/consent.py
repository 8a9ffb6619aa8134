"""What only a report vouches for, and so needs the user's consent.

A report may come from anybody's pull request, so it is data: it chooses among the tests of the
user's own checkout, and whatever else it names is shown before it is fetched or run.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter, ValidationError

from ci_toolkit.recipe.catalog import shipped_names
from ci_toolkit.sources.conda import CONDA_PACKAGES
from ci_toolkit.sources.lock import Lock, Pin
from ci_toolkit.sources.requirements import Pinned
from ci_toolkit.sources.resolving import is_version
from ci_toolkit.spec.model import OPTIONS, RECORDED, Spec
from ci_toolkit.spec.values import written

# pytest options that only select tests or change what is printed.
_HARMLESS_OPTION = re.compile(r"-[qvxs]+|-r[a-zA-Z]+|--tb=[a-z]+|--(maxfail|durations)=\d+")
_TAKES_EXPRESSION = ("-k", "-m", "--deselect", "--ignore")
# Such a value can name no program, module or address.
_PLAIN_VALUE = re.compile(r"-?\d*|true|false|on|off|auto|never", re.IGNORECASE)
_PYTHON_VERSION = re.compile(r"3(\.\d+){1,2}t?")
_PINNED = TypeAdapter(tuple[Pinned, ...])


def unvouched_options(spec: Spec, given: Spec, folder: Path) -> Iterator[str]:
    """Any option's text is shown, unless a rule here says that it is harmless."""

    def is_own_source(text: str) -> bool:
        # The user's own recipe says where a version comes from. Of folders, only the checkout
        # itself is theirs: one in it may have come out of the report's archive.
        source = text.partition("=")[2]
        return is_version(source) or os.path.normpath(folder / source) == str(folder)

    is_harmless: dict[str, Callable[[str], object]] = {
        "python": _PYTHON_VERSION.fullmatch,
        "sources": is_own_source,
        "prebuilt": lambda name: name in shipped_names(),
        **dict.fromkeys(
            ("env", "build_env"),
            lambda text: "=" in text and _PLAIN_VALUE.fullmatch(text.partition("=")[2]),
        ),
        # These choose among the user's own things.
        **dict.fromkeys(("target", "suite", "recipe_options"), lambda _: True),
    }
    for option in RECORDED:
        value, own = getattr(spec, option.name), written(getattr(given, option.name))
        if option.name != "args" and not option.choices and not isinstance(value, int | float):
            rule = is_harmless.get(option.name, lambda _: False)
            yield from (
                f"{option.flag} {t}" for t in written(value) if t not in own and not rule(t)
            )
    for name, value in spec.replay.sanitizer_options.items():
        if not _PLAIN_VALUE.fullmatch(value):
            yield f"the sanitizer option {name}={value}"
    if not only_selects_tests(spec.args):
        yield f"the arguments {OPTIONS['args'].typed(spec.args)}"


def only_selects_tests(args: Sequence[str]) -> bool:
    words = iter(args)
    for word in words:
        if word in _TAKES_EXPRESSION:
            word = next(words, "")
            if word.startswith(("-", "@")):
                return False
        elif word.startswith("-"):
            if not (
                _HARMLESS_OPTION.fullmatch(word) or word.partition("=")[0] in _TAKES_EXPRESSION
            ):
                return False
        elif word.startswith(("@", "/", "~")) or ".." in PurePosixPath(word).parts:
            return False  # pytest reads more options from @FILE
    return True


def unexpected_pins(reported: Lock, own: Lock) -> list[str]:
    """What the report's lock would fetch beyond other releases of the checkout's own packages."""
    own_packages = [package for pin in own.pins.values() for package in _packages(pin)]
    expected = {(package.name, package.url) for package in own_packages}
    found = set()
    for identity, pin in reported.pins.items():
        added = (one for one in _packages(pin) if (one.name, one.url) not in expected)
        found |= {f"the package {one.name} {one.url or one.version}" for one in added}
        # The report's own label and kind may lie, so the checkout's are used where it has them.
        ours = own.pins.get(identity)
        known = ours or pin
        if known.kind in ("git", "archive") and (ours is None or ours.value != pin.value):
            found.add(f"the source {known.subject} at {pin.value}")
        strangers = _conda_names(pin) - (_conda_names(ours) if ours else set())
        found |= {f"the package {name} of conda-forge" for name in strangers}
    return sorted(found)


def _conda_names(pin: Pin) -> set[str]:
    try:
        return {one.name for one in CONDA_PACKAGES.validate_python(pin.value)}
    except ValidationError:
        return set()


def _packages(pin: Pin) -> tuple[Pinned, ...]:
    try:
        return _PINNED.validate_python(pin.value)
    except ValidationError:
        return ()  # another kind of pin, or a damaged one that the build refuses
