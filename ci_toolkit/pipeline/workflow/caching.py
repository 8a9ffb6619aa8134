"""The keys and the content of GitHub's cache, and who may write to a shared one."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ci_toolkit.cache import upkeep
from ci_toolkit.cache.keys import digest_of
from ci_toolkit.cache.store import Store
from ci_toolkit.cache.trees import remove_tree
from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE

_MADE_OF_THE_INTERPRETER = ("toolchain", "plain-cpython", "own-code", "noop-python")


def cache_outputs(call: str, interpreter_key: str, whole_key: str) -> dict[str, str]:
    """Without an exact match, any cache that was made with the same interpreter is worth having."""
    same_interpreter = f"ci-toolkit-builds-{interpreter_key}-"
    same_call = f"{same_interpreter}{call}-"
    return {
        "cache-key": same_call + whole_key,
        "cache-prefixes": f"{same_call}\n{same_interpreter}",
    }


def base_outputs(interpreter_key: str, keys: Iterable[str]) -> dict[str, str]:
    """For the cache that holds what the target stands on, and so serves many commits."""
    prefix = f"ci-toolkit-base-{interpreter_key}-"
    return {"base-key": prefix + digest_of(sorted(keys))[:32], "base-prefix": prefix}


def partial_key(cache_key: str, run: str) -> str:
    """For what a failed build finished. GitHub never replaces a cache: the real key stays free."""
    return f"{cache_key.rpartition('-')[0]}-partial-{run}"


def trim_cache(cache: Path, build_started: float, *, keeps_ccache: bool) -> None:
    """Keeps what this build used, or each saved cache would hold all before it.

    An environment is quick to link again, and saved, it would be one more copy of CPython.
    """
    store = Store(cache)
    for item in upkeep.items(store):
        is_stale = item.last_used < build_started - 1  # file times lag the clock a little
        is_unwanted = is_stale or item.kind in ("work", "environment")
        if not keeps_ccache if item.name == "ccache" else is_unwanted:
            upkeep.remove(store, item.path, item.lock)


def take_base_out(cache: Path, base: Path, names: Collection[str]) -> None:
    base.mkdir(exist_ok=True)
    for entry in Store(cache).all_entries():
        if entry.record.name in {*names, *_MADE_OF_THE_INTERPRETER}:
            entry.path.rename(base / entry.path.name)


def put_base_in(cache: Path, base: Path) -> bool:
    """Whether there was one."""
    entries, found = Store(cache).entries, sorted(base.glob("*"))
    entries.mkdir(parents=True, exist_ok=True)
    for path in found:
        remove_tree(entries / path.name)
        path.rename(entries / path.name)
    return bool(found)


def may_push(variables: Mapping[str, str]) -> bool:
    """Whoever pushes runs code for all who pull, so code that is under review never does."""
    event = variables.get("GITHUB_EVENT_NAME", "")
    reads_only = variables.get("CI_TOOLKIT_READS_ONLY") == "true"
    has_token = bool(variables.get(CACHE_TOKEN_VARIABLE)) and not reads_only
    return has_token and event in ("push", "schedule", "workflow_dispatch")
