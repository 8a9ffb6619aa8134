"""`--container`: the same spec, in an image derived from the one that it names."""

from pathlib import Path

from ci_toolkit.errors import BuildError, ExitCode, InputError
from ci_toolkit.executors.attached import run_attached
from ci_toolkit.executors.container_host import ContainerHost
from ci_toolkit.pipeline.building import build, system_packages
from ci_toolkit.pipeline.explaining import step_and_targets
from ci_toolkit.pipeline.repro.restoring import restore_all
from ci_toolkit.progress import Progress
from ci_toolkit.spec.model import Spec, ToolchainChoice


def image_packages(spec: Spec) -> list[str]:
    """The system packages of all that the command will build."""
    builds = [spec]
    if spec.command == "repro":
        builds = [each.spec for each in restore_all(spec, Path.cwd())]
    elif spec.command == "cache why":
        builds = [spec.replace(targets=step_and_targets(spec)[1])]
    return sorted({package for each in builds for package in system_packages(each)})


def run_in_container(spec: Spec, progress: Progress) -> int:
    """Returns the exit code. The toolkit inside prints all that there is to say."""
    return run_attached(ContainerHost(spec, image_packages(spec), progress), spec)


def ensure_built(spec: Spec, progress: Progress) -> ToolchainChoice:
    """Carries out a `build-tsan`, here or in its container. Gives its toolchain, or raises."""
    if not spec.container:
        result = build(spec, progress)
        result.require_instrumented()
        return result.toolchain
    status = run_in_container(spec, progress)
    if status == ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    if status != ExitCode.CLEAN:
        kind = InputError if status == ExitCode.USAGE else BuildError
        raise kind("The build in the container failed, for the reason above.")
    return spec.toolchain
