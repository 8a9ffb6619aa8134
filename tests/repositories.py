"""Small folders, archives and git repositories for tests."""

import io
import subprocess
import tarfile
import zipfile

from ci_toolkit.cache.store import Store
from ci_toolkit.recipe.catalog import load_target
from ci_toolkit.sources.lock import Pins
from ci_toolkit.sources.resolving import SourceResolver


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def unpack_shipped(name, cache, target, series=None):
    """The source that a shipped recipe builds, as if it were a checkout."""
    recipe = load_target(name)
    with Store(cache) as store:
        pins = Pins(store, lock_file=None, refresh=False)
        resolver = SourceResolver(store, pins, attempts=3)
        resolver.resolve(recipe, recipe.version[series] if series else "", None).write(target)
    return target


def git(folder, *arguments):
    settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout.strip()


def commit(folder, files=None):
    """Commits everything on the branch main, and returns the commit."""
    write_files(folder, files or {})
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def write_tar(path, files=None, links=None):
    with tarfile.open(path, "w:gz") as archive:
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
        for name, text in (files or {}).items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def write_wheel(folder, name, version, requires=(), files=None, tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    about = {
        "METADATA": metadata + "".join(f"Requires-Dist: {one}\n" for one in requires),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        for path, text in {
            **(files or {}),
            **{f"{stem}.dist-info/{k}": v for k, v in about.items()},
        }.items():
            wheel.writestr(path, text)
