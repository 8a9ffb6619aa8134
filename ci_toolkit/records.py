"""What a run ran on, as `run.json` and `report.json` store it."""

from typing import Literal

from ci_toolkit.events import Record


class Library(Record):
    """A recipe of the environment."""

    name: str
    version: str
    key: str
    role: Literal["interpreter", "target", "dependency"]
    prebuilt: bool = False
    origin: str = ""  # for people: an archive, a repository and commit, or "local folder"
    source_digest: str = ""
    local: bool = False  # built from a folder, which a lock cannot restore
    shared_caches: tuple[str, ...] = ()  # as in the recipe, if it is prebuilt
    options: dict[str, str] = {}  # the value of each of the recipe's
    sources: tuple[str, ...] = ()  # the native files of a target that is built from a folder


class NativeModule(Record):
    file: str  # the base name, as the sanitizer prints it
    owner: str  # the distribution that installed it, or "cpython"
    instrumented: bool
    import_name: str = ""  # empty for a plain shared library or a program


class EnvironmentRecord(Record):
    key: str
    python: str = ""
    is_sanitized: bool = True  # False on the plain interpreter, which has no compiler either
    compiler: str = ""
    platform: str = ""
    libraries: tuple[Library, ...] = ()
    packages: dict[str, str] = {}  # every installed distribution's version
    modules: tuple[NativeModule, ...] = ()
    uninstrumented: tuple[str, ...] = ()  # owners of modules that are not instrumented


class RuleRecord(Record):
    rule: str  # normalised, such as "race:known_noise"
    file: str = ""
    line: int = 0
    shipped: bool = False  # comes with the toolkit or CPython, so not the user's to remove
    # If any are named, it applies to their code only. The runtime cannot tell, and is not given it.
    libraries: tuple[str, ...] = ()
