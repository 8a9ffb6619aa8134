"""`ci-toolkit doctor`."""

import click

from ci_toolkit.cli import console
from ci_toolkit.cli.command import SpecCommand
from ci_toolkit.cli.progress import progress
from ci_toolkit.errors import ExitCode, MachineError
from ci_toolkit.machine import usable_cores, usable_memory
from ci_toolkit.spec.model import Spec


@click.command(cls=SpecCommand)
def doctor(spec: Spec) -> int:
    """Check that this machine can build and run the targets. Exits 3 if it cannot.

    \b
    Examples:
      ci-toolkit doctor
      ci-toolkit doctor numpy --install-deps
    """
    from ci_toolkit.build.equipping import equip
    from ci_toolkit.build.launcher import find_launcher
    from ci_toolkit.cache.store import Store
    from ci_toolkit.pipeline.building import system_packages
    from ci_toolkit.sources.conda import CondaForge
    from ci_toolkit.sources.lock import Pins

    packages = system_packages(spec)
    with Store(spec.cache_dir, progress) as store:
        pins = Pins(store, lock_file=None, refresh=False)
        found = equip(spec, packages, store, CondaForge(store, pins, spec.infrastructure_attempts))
    facts = {
        "cores": str(usable_cores()),
        "memory": f"{usable_memory() / 1e9:.1f} GB",
        "cache": str(spec.cache_dir),
    }
    fault: MachineError | None = found.as_error() if found.lacks else None
    if found.toolchain:
        facts["compiler"] = f"{found.toolchain.description} ({found.toolchain.cc})"
        try:
            with Store(spec.cache_dir) as store:
                launcher = find_launcher(store, found.toolchain)
            facts["sanitizer"] = "starts" + (f" under {' '.join(launcher)}" if launcher else "")
        except MachineError as error:
            fault = fault or error
    if spec.as_json:
        state = {"ready": fault is None, "problem": fault.message if fault else ""}
        lacks = {"missing": found.lacks, "optional": found.optional, "command": found.command}
        console.print_json({**state, **lacks, **facts})
    else:
        for name, value in facts.items():
            console.out.print(console.plain(f"{name:10} {value}"))
    if fault:
        raise fault
    if found.optional:
        advice = f" Run: {found.command}" if found.command else ""
        console.warn(f"Rebuilds are slower without {', '.join(found.optional)}.{advice}")
    console.say("This machine is ready.", "green")
    return ExitCode.CLEAN
