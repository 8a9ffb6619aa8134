"""Walking, linking and removing folder trees."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path


def walk(root: Path) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    """Every file and link below `root` with its relative path, in a fixed order."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(root / prefix) as found:
            for item in sorted(found, key=lambda item: item.name):
                if item.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{item.name}/")
                else:
                    yield f"{prefix}{item.name}", item


def link_tree(source: Path, target: Path) -> None:
    """Lays `source` over `target` with hard links, or copies where those cannot be made."""
    made: set[str] = set()
    for relative, item in walk(source):
        destination = os.path.join(target, relative)
        if (folder := os.path.dirname(destination)) not in made:
            os.makedirs(folder, exist_ok=True)
            made.add(folder)
        if os.path.lexists(destination):
            os.unlink(destination)
        if item.is_symlink():
            os.symlink(os.readlink(item.path), destination)
            continue
        try:
            os.link(item.path, destination)
        except OSError:
            shutil.copy2(item.path, destination)


def remove_tree(root: Path) -> None:
    """Also removes the read-only folders that some build tools leave."""
    shutil.rmtree(root, ignore_errors=True)
    if root.exists():
        for folder, children, _ in os.walk(root):
            for child in (os.path.join(folder, name) for name in children):
                if not os.path.islink(child):
                    os.chmod(child, stat.S_IRWXU)
        shutil.rmtree(root)


def fresh_folder(path: Path) -> Path:
    remove_tree(path)
    path.mkdir(parents=True)
    return path
