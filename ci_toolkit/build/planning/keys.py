"""What goes into a step's key: all that shapes its result, and no path, time or job count."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from os import environ

from ci_toolkit.build.managed_toolchain import SUPPLIED
from ci_toolkit.build.steps import BUILD_LOGIC, Step
from ci_toolkit.build.system import library_versions
from ci_toolkit.build.toolchain import (
    COUNTERS,
    MARK_HEADER,
    NOOP_RUNTIME,
    READERS_HEADER,
    SHIM_BODY,
    SHIM_IN_A_COPY,
    Toolchain,
)
from ci_toolkit.cache.keys import KeyInputs, digest_of, file_digest
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.redaction import redact
from ci_toolkit.sanitizer.description import DEFAULT
from ci_toolkit.secrecy import is_secret
from ci_toolkit.sources.requirements import Pinned

# Raise this when builds come to record more of what they read. An entry with the shorter list
# may be stale with nothing to show it. The interpreter keeps no such list.
_TRACING = "2"
_COUNTING = (COUNTERS, COUNTERS.with_name("counters.h"), SHIM_IN_A_COPY)


def toolchain_inputs(toolchain: Toolchain | None) -> KeyInputs:
    if toolchain is None:
        return {"compiler": "none", "build logic": BUILD_LOGIC}
    logic = digest_of([BUILD_LOGIC, *map(file_digest, (SHIM_BODY, NOOP_RUNTIME, READERS_HEADER))])
    sanitizer = toolchain.sanitizer
    inputs = {**toolchain.key_inputs(), "sanitizer": sanitizer.name, "build logic": logic}
    if sanitizer is not DEFAULT:  # whose flags BUILD_LOGIC stands for
        flags = [*sanitizer.flags(), *sanitizer.flags(for_interpreter=True)]
        inputs["sanitizer flags"] = digest_of([*flags, file_digest(MARK_HEADER)])
    return inputs


def package_inputs(label: str, packages: Iterable[Pinned]) -> KeyInputs:
    return {f"{label} {pin.name}": pin.identity for pin in packages}


def _shown_or_hashed(name: str, value: str) -> str:
    """Inputs are stored beside the entry and printed by `cache why`."""
    return digest_of(value) if is_secret(name, value) or redact(value) != value else value


def build_variables(recipe: Recipe) -> dict[str, str]:
    """The key and the build both take them from here, so that they cannot differ."""
    build = recipe.build
    passed = {name: environ[name] for name in build.pass_env if name in environ}
    return build.env | passed | recipe.given_variables


def variable_inputs(label: str, variables: Mapping[str, str]) -> KeyInputs:
    return {f"{label} {k}": _shown_or_hashed(k, v) for k, v in variables.items()}


def system_inputs(packages: Iterable[str], toolchain: Toolchain | None) -> KeyInputs:
    used = set(packages) - (SUPPLIED if toolchain and toolchain.home else set())
    return {f"system {name}": version for name, version in library_versions(used).items()}


def recipe_inputs(recipe: Recipe, needs: Sequence[Step], toolchain: Toolchain | None) -> KeyInputs:
    """The build fields only: suites, suppressions and hints shape nothing."""
    build = recipe.build
    libraries = [name for name in recipe.system.apt if name.startswith("lib") or "-dev" in name]
    fields = {
        "script": digest_of(build.script) if build.script else "",
        "library": shlex.join([build.library, *build.library_args]) if build.library else "",
        "cflags": shlex.join(build.cflags),
        "host scripts": shlex.join(f"{k}={v}" for k, v in sorted(build.host_scripts.items())),
        "native": "" if build.native is None else str(build.native),
        "exported python": "yes" if build.exported_python else "",
        "source suppressions": shlex.join(recipe.source_suppressions),
        "tracing": _TRACING if needs else "",
        "counters": digest_of(list(map(file_digest, _COUNTING))) if needs else "",
    }
    return {
        **{name: value for name, value in fields.items() if value},
        **{f"setting {k}": shlex.join(v) for k, v in build.wheel.config_settings.items()},
        **variable_inputs("variable", build_variables(recipe)),
        **system_inputs(libraries, toolchain),
        **{f"needed {step.name}": step.key for step in needs},
    }
