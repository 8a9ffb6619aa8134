"""Finds out whether the sanitizer's runtime can start on this machine, and how."""

import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ci_toolkit import process
from ci_toolkit.build.toolchain import Toolchain
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.errors import MachineError
from ci_toolkit.sanitizer.description import QUIET_VARIABLES
from ci_toolkit.shipped import NATIVE

# Where addresses are randomised too widely, the runtime still starts now and then.
_TRIALS = 5
_ADDRESS_LAYOUT = NATIVE / "interpreter" / "address_layout.c"
_PRELOADING = ("/bin/sh", "-c", 'export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD }$0"; exec "$@"')


def _probe(store: Store, toolchain: Toolchain) -> Path:
    def compile_it(folder: Path) -> None:
        (folder / "probe.c").write_text("int main(void) { return 0; }\n")
        cc = (toolchain.cc, "-fuse-ld=lld", f"--ld-path={toolchain.linker}")
        probe = (f"-fsanitize={toolchain.sanitizer.name}", "probe.c", "-o", "probe")
        library = ("-shared", "-fPIC", _ADDRESS_LAYOUT, "-o", "address_layout.so")
        runs = (process.capture([*cc, *arguments], cwd=folder) for arguments in (probe, library))
        if done := next((one for one in runs if one.returncode), None):
            raise MachineError(
                f"{toolchain.cc} cannot build a program with {toolchain.sanitizer.title}.",
                detail=done.stderr.strip(),
                hint="Check the disk's free space, and run `ci-toolkit doctor`.",
            )

    inputs = {**toolchain.key_inputs(), "library": file_digest(_ADDRESS_LAYOUT)}
    inputs["sanitizer"] = toolchain.sanitizer.name
    entry, _ = store.obtain(Wanted("probe", "tool", inputs), compile_it)
    return entry.path / "probe"


def _complaint(command: process.Command) -> str | None:
    with ThreadPoolExecutor(_TRIALS) as pool:
        trials = pool.map(
            lambda _: process.capture(command, env=QUIET_VARIABLES, timeout=60), range(_TRIALS)
        )
        failed = next((done for done in trials if done.returncode), None)
    return (failed.stderr.strip() or f"exit status {failed.returncode}") if failed else None


def find_launcher(store: Store, toolchain: Toolchain) -> tuple[str, ...]:
    """What to put in front of instrumented programs: nothing, on most machines."""
    import resource  # not on Windows, where the commands must still load

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        raise MachineError(
            f"{toolchain.sanitizer.title} cannot start under a limit on address space.",
            hint="Lift it with `ulimit -v unlimited`, or limit memory with a control group.",
        )
    probe = _probe(store, toolchain)
    complaint = _complaint([probe])
    if complaint is None:
        return ()
    setarch = shutil.which("setarch")
    launchers = [(setarch, platform.machine(), "--addr-no-randomize")] if setarch else []
    for launcher in (*launchers, (*_PRELOADING, str(probe.with_name("address_layout.so")))):
        if _complaint([*launcher, probe]) is None:
            return launcher
    raise MachineError(
        f"{toolchain.sanitizer.title} cannot start on this machine.",
        detail=complaint,
        hint="If it names the memory layout, add --toolchain managed, or run `sudo sysctl "
        "vm.mmap_rnd_bits=28` (on the host, for a container).",
    )
