"""Which of the host's folders a container sees, and under what names."""

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from docker.types import Mount

from ci_toolkit.errors import InputError
from ci_toolkit.sources.git import repository_folders
from ci_toolkit.spec.model import OPTIONS, Spec
from ci_toolkit.spec.option import PathUse
from ci_toolkit.spec.values import with_texts_changed

# Mounting over these would hide the image's own programs and libraries.
_SYSTEM_FOLDERS = {"bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "usr"}
_SHARED_WITH_IMAGE = {"/opt", "/opt/ci-toolkit", "/run", "/var"}
_ELSEWHERE = PurePosixPath("/host")


def container_path(path: PurePath) -> str:
    """The host's own name where that can be, so that paths in messages are right on both sides."""
    if isinstance(path, PureWindowsPath):
        drive = path.drive.strip("\\:").replace("\\", "/").lower()
        return str(_ELSEWHERE.joinpath(drive, *path.parts[1:]))
    if path.parts[1] in _SYSTEM_FOLDERS or str(path) in _SHARED_WITH_IMAGE:
        return str(_ELSEWHERE.joinpath(*path.parts[1:]))
    return str(path)


@dataclass
class Mounts:
    _writable: dict[Path, bool] = field(default_factory=dict)

    def add(self, path: Path, *, writable: bool = False) -> str:
        """Shows `path` to the container, and returns its name there."""
        path = path.expanduser().resolve()
        if path == path.parent:
            raise InputError(
                f"{path} holds the whole disk, which is not mounted into a container.",
                hint="Run the command in the project's folder.",
            )
        self._writable[path] = writable or self._writable.get(path, False)
        return container_path(path)

    def add_project(self, path: Path, *, writable: bool = False) -> str:
        """With its repository, from which builds take versions, ignore rules and siblings."""
        folder = path if path.is_dir() else path.parent
        for part in repository_folders(folder):
            self.add(part)
        self.add(folder, writable=writable)
        return container_path(path.resolve())

    def listed(self) -> list[Mount]:
        """Without those that another already covers: renaming fails across two mounts."""
        return [
            Mount(container_path(path), str(path), type="bind", read_only=not writable)
            for path, writable in sorted(self._writable.items())
            if not self._covered(path, writable)
        ]

    def _covered(self, path: Path, writable: bool) -> bool:
        return any(
            parent in self._writable
            and (self._writable[parent] or not writable)
            and PurePosixPath(container_path(path)).is_relative_to(container_path(parent))
            for parent in path.parents
        )


def moved(spec: Spec, mounts: Mounts) -> Spec:
    """Mounts every path that `spec` names, and gives it the container's names for them."""
    changes = {}
    for name, option in OPTIONS.items():
        if option.path and spec.gives(name):
            is_pushed = option.path == "shared cache" and spec.push
            move = functools.partial(_moved_path, mounts, option.path, is_pushed)
            changes[name] = with_texts_changed(getattr(spec, name), move)
    return spec.replace(**changes)


def _moved_path(mounts: Mounts, use: PathUse, is_pushed: bool, text: str) -> str:
    path, inside = Path(os.path.expanduser(text)), text
    if not text or "://" in text:
        return text
    if use == "folder" or is_pushed:
        path.mkdir(parents=True, exist_ok=True)  # the engine would create it as root
        inside = mounts.add(path, writable=True)
    elif use == "replaced":  # by renaming, so its folder is needed
        path.parent.mkdir(parents=True, exist_ok=True)
        inside = f"{mounts.add(path.parent, writable=True)}/{path.name}"
    elif use == "interpreter":
        if os.path.isfile(path):
            mounts.add(path.resolve().parent.parent)
            inside = container_path(path.resolve())
    elif os.path.exists(path):
        inside = mounts.add_project(path) if use == "source" else mounts.add(path)
    # A relative path stays as it was typed if it works there too, since reports record it.
    return text if os.path.abspath(text) == inside else inside
