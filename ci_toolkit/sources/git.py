"""Git: resolving refs, fetching one commit, and what a checkout knows."""

import os
import re
import tempfile
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.cache.transfer import local_path
from ci_toolkit.cache.trees import remove_tree
from ci_toolkit.errors import InputError, MachineError, SourceError
from ci_toolkit.redaction import redact, without_credentials

_SCP_ADDRESS = re.compile(r"^[\w.-]+@[\w.-]+:")
# A hook or a CI job may have these set for the user's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _git(*arguments: str | Path, cwd: Path | None = None, doing: str, **more: str) -> str:
    variables = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **more}
    done = process.capture(["git", *arguments], cwd=cwd, env=variables)
    if done.returncode:
        raise SourceError(f"git could not {doing}.", detail=redact(done.stderr.strip()))
    return done.stdout


def is_commit(ref: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}", ref) is not None


def split_address(text: str) -> tuple[str, str]:
    """The repository and the ref of `git+URL@REF`. An `@` in front of the host is no ref."""
    address = text.removeprefix("git+")
    host = re.match(r"[a-z]+://[^/]*", address) or _SCP_ADDRESS.match(address)
    start = host.end() if host else 0
    path, _, ref = address[start:].partition("@")
    url = address[:start] + path
    if not url or url.startswith("-") or ref.startswith("-"):
        raise InputError(f"{without_credentials(text)!r} is not of the form git+URL@REF.")
    return url, ref or "HEAD"


def is_local(url: str) -> bool:
    return not _SCP_ADDRESS.match(url) and local_path(url) is not None


def resolve_ref(url: str, ref: str) -> str:
    shown = without_credentials(url)
    listing = _git("ls-remote", "--", url, ref, f"{ref}^{{}}", doing=f"read {shown}")
    commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
    tag = f"refs/tags/{ref}"
    for name in (f"{ref}^{{}}", ref, f"{tag}^{{}}", tag, f"refs/heads/{ref}"):
        if name in commits:
            return commits[name]
    if not re.fullmatch(r"[0-9a-f]{7,39}", ref):
        raise InputError(f"{shown} has no branch or tag {ref!r}.")
    # Only the history can complete a shortened commit.
    with tempfile.TemporaryDirectory() as folder:
        _git("clone", "--bare", "--filter=tree:0", "--", url, folder, doing=f"clone {shown}")
        wanted = f"{ref}^{{commit}}"
        return _git("rev-parse", "--verify", wanted, cwd=Path(folder), doing=f"find {ref}").strip()


def fetch_commit(url: str, commit: str, folder: Path) -> None:
    """Leaves the commit's files and those of its submodules in `folder`, with no history."""
    doing = f"fetch {commit[:12]} from {without_credentials(url)}"
    # Only a repository on this machine may name submodules on this machine.
    settings = ["-c", "core.autocrlf=false"]
    settings += ["-c", "protocol.file.allow=always"] if is_local(url) else []

    def git(*arguments: str) -> None:
        _git(*settings, *arguments, cwd=folder, doing=doing)

    folder.mkdir(parents=True)
    git("init", "--quiet")
    git("remote", "add", "--", "origin", url)
    try:
        git("fetch", "--quiet", "--depth=1", "origin", commit)
    except SourceError:
        git("fetch", "--quiet", "--tags", "origin")  # some servers give out branches and tags only
    git("checkout", "--quiet", "--detach", commit)
    try:
        git("submodule", "update", "--quiet", "--init", "--recursive", "--depth=1")
    except SourceError:
        git("submodule", "deinit", "--quiet", "--all", "--force")
        remove_tree(folder / ".git/modules")
        git("submodule", "update", "--quiet", "--init", "--recursive")
    remove_tree(folder / ".git")
    for pointer in list(folder.rglob(".git")):
        pointer.unlink()


def _ask(folder: Path, *arguments: str) -> str | None:
    """None outside a checkout, or where git is missing."""
    # A checkout that is mounted into a container belongs to another user. Its code is about to
    # be built and run anyway, so git's distrust of it protects nothing.
    trust = ("-c", "safe.directory=*", "-c", "core.fsmonitor=false")
    try:
        return _git(*trust, *arguments, cwd=folder, doing="answer")
    except (SourceError, MachineError):
        return None


def checkout_files(folder: Path) -> list[str] | None:
    """Tracked files and those not ignored. A submodule is one path. None outside a checkout."""
    if _ask(folder, "check-ignore", "--quiet", ".") is not None:
        return None  # merely lies inside a checkout, such as an sdist unpacked in its build folder
    listing = _ask(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return sorted({path.rstrip("/") for path in listing.split("\0") if path}) if listing else None


def nearest_tag(folder: Path) -> str:
    return (_ask(folder, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*") or "").strip()


def path_in_repository(folder: Path) -> str:
    return (_ask(folder, "rev-parse", "--show-prefix") or "").rstrip("\n/")


def repository_folders(folder: Path) -> list[Path]:
    """The top of its checkout, and where the history is kept."""
    listing = _ask(folder, "rev-parse", "--show-toplevel", "--git-common-dir") or ""
    return [folder / line for line in listing.splitlines()]


def commit_all(folder: Path, tag: str) -> None:
    """Makes a copy a one-commit repository, for back ends that ask git for version and files."""
    variables = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        variables[f"GIT_{role}_NAME"] = variables[f"GIT_{role}_EMAIL"] = "ci-toolkit"
        variables[f"GIT_{role}_DATE"] = "2000-01-01T00:00:00Z"
    steps = [["init"], ["add", "--all", "--force"], ["commit", "--message=Source"]]
    steps += [["tag", "--annotate", "--message=Source", "--", tag]] if tag else []
    for step in steps:
        _git(*step, cwd=folder, doing=f"{step[0]} in {folder}", **variables)
