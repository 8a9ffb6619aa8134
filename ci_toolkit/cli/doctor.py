"""`ci-toolkit doctor`."""

from pathlib import Path

import click

from ci_toolkit.cli import console
from ci_toolkit.cli.build import default_targets
from ci_toolkit.cli.building import cache_dir_option, json_option, require_linux
from ci_toolkit.errors import ExitCode, MachineError
from ci_toolkit.machine import usable_cores, usable_memory
from ci_toolkit.options import BuildOptions


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--install-deps", is_flag=True, help="Run the command that installs what is missing.")
@cache_dir_option
@json_option
def doctor(targets: tuple[str, ...], install_deps: bool, cache_dir: Path, as_json: bool) -> int:
    """Check that this machine can build and run the targets. Exits 3 if it cannot.

    \b
    Examples:
      ci-toolkit doctor
      ci-toolkit doctor numpy --install-deps
    """
    require_linux()
    from ci_toolkit.build import system
    from ci_toolkit.build.runtime import find_launcher
    from ci_toolkit.cache.store import Store
    from ci_toolkit.cli.progress import live_progress
    from ci_toolkit.pipeline.building import system_packages

    packages = system_packages(default_targets(targets), BuildOptions(cache_dir, jobs=1))
    with live_progress() as progress:
        found = system.install(packages, progress) if install_deps else system.diagnose(packages)
    facts = {
        "cores": str(usable_cores()),
        "memory": f"{usable_memory() / 1e9:.1f} GB",
        "cache": str(cache_dir),
    }
    fault: MachineError | None = found.as_error() if found.lacks else None
    if found.toolchain:
        facts["compiler"] = f"{found.toolchain.description} ({found.toolchain.cc})"
        try:
            with Store(cache_dir) as store:
                launcher = find_launcher(store, found.toolchain)
            facts["sanitizer"] = "starts" + (f" under {' '.join(launcher)}" if launcher else "")
        except MachineError as error:
            fault = fault or error
    if as_json:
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
