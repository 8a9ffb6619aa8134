"""What the user asked of a command that builds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class BuildOptions:
    cache_dir: Path
    jobs: int
    python: str | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    prebuilt: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()  # --with
    recipe_options: Mapping[str, str] = field(default_factory=dict)  # {"numpy.simd": "on"}
    lock_file: Path | None = None
    refresh: bool = False
    install_deps: bool = False
    remote_cache: str | None = None
    push: bool = False
    dry_run: bool = False
    download_attempts: int = 3
