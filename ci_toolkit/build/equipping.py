"""Chooses between the machine's toolchain and ours, and says what the machine lacks beside it."""

from collections.abc import Sequence
from dataclasses import replace

from ci_toolkit.build import managed_toolchain, system
from ci_toolkit.cache.store import Store
from ci_toolkit.sanitizer.description import sanitizer_named
from ci_toolkit.sources.conda import CondaForge
from ci_toolkit.spec.model import Spec
from ci_toolkit.wording import listed


def equip(spec: Spec, packages: Sequence[str], store: Store, forge: CondaForge) -> system.Machine:
    """`packages` are the Debian packages that the recipes name."""
    machine = _with_toolchain(spec, packages, store, forge)
    own = machine.toolchain and replace(
        machine.toolchain, sanitizer=sanitizer_named(spec.sanitizer)
    )
    return replace(machine, toolchain=own)


def _with_toolchain(
    spec: Spec, packages: Sequence[str], store: Store, forge: CondaForge
) -> system.Machine:
    supplied, progress, reason = managed_toolchain.SUPPLIED, store.progress, ""
    if spec.toolchain != "managed":
        own = system.diagnose(packages)
        # Ours would not cure the lack of anything else.
        lacks = [one for one in own.lacks if one in supplied or one not in (*packages, "git")]
        can_install = own.toolchain and spec.install_deps and own.command
        if spec.toolchain == "system" or not lacks or can_install:
            return system.supply(own, packages, progress) if spec.install_deps else own
        reason = f", since this machine lacks {listed(lacks, limit=3)}"
    rest = [name for name in packages if name not in supplied]
    machine = system.inspect(rest, progress, install_missing=spec.install_deps)
    if machine.lacks:
        return machine
    toolchain = managed_toolchain.obtain(store, forge, reason=reason, fetch=not spec.dry_run)
    return replace(machine, toolchain=toolchain)
