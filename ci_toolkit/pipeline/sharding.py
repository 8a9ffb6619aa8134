"""`test --shards N`: builds once, runs each shard somewhere, and reports on them together."""

import time
from dataclasses import replace
from pathlib import Path

from ci_toolkit.cache.store import tag_as_generated
from ci_toolkit.errors import BuildError, ExitCode, InputError, SourceError
from ci_toolkit.events import Problem
from ci_toolkit.executors.container_host import ContainerHost
from ci_toolkit.executors.local import LocalProcess
from ci_toolkit.executors.pool import PoolExecutor
from ci_toolkit.executors.shards import Executor, ShardResults, Shards, Tell, run_all
from ci_toolkit.executors.slurm import SlurmExecutor, sbatch_options
from ci_toolkit.pipeline.checking import check
from ci_toolkit.pipeline.in_container import ensure_built, image_packages
from ci_toolkit.pipeline.reporting import Reported, save
from ci_toolkit.progress import Progress
from ci_toolkit.report.document import DURATIONS_FILE
from ci_toolkit.report.merge import build_report
from ci_toolkit.run import outfolder
from ci_toolkit.run.scheduling.durations import read_durations, render_durations
from ci_toolkit.runfolder import LOCK_FILE, is_run_folder
from ci_toolkit.spec.model import OPTIONS, Spec
from ci_toolkit.textfile import write_atomically

SHARDS_FOLDER = "shards"


def run_shards(spec: Spec, progress: Progress) -> Reported:
    deadline = time.monotonic() + spec.walltime if spec.walltime else None
    known = check(spec)  # read now: it may lie in the folder that is about to be cleared
    out = spec.out or outfolder.claim(None)
    shards = prepare_shards(spec, out)

    def tell(shard: int, text: str) -> None:
        progress.note(f"[{shard}/{shards.count}] {text}")

    results, problems = ShardResults(), list[Problem | str]()
    try:
        build = spec.as_build().replace(lock_file=shards.spec.lock_file, as_json=False)
        # A cluster's nodes need not have what this machine has, and must not choose anew.
        shards = replace(shards, spec=shards.spec.replace(toolchain=ensure_built(build, progress)))
    except (BuildError, SourceError) as error:
        cause = f"{error.message} {error.hint}".strip()
        problems += ["The build failed, so no shard was started."]
        problems += [Problem(message=cause, detail=error.detail)]
    else:
        executor = _executor(spec, shards, tell, deadline)
        results = run_all(shards, executor, spec.infrastructure_attempts, tell)
    if set(results.statuses.values()) == {ExitCode.USAGE}:
        raise InputError("Every shard refused its input, for the reason above.")
    folders = list(filter(is_run_folder, map(shards.folder, range(1, shards.count + 1))))
    problems += results.problems
    document = build_report(folders, baseline=known, problems=problems, strays=False)
    return save(document, out, interrupted=results.interrupted)


def prepare_shards(spec: Spec, out: Path) -> Shards:
    """Removes an earlier run from `out`, but for the pins and durations that this one was given."""
    root = out.absolute() / SHARDS_FOLDER
    lock = spec.lock_file or root / LOCK_FILE
    each = spec.without(*(name for name, option in OPTIONS.items() if option.once))
    each = each.replace(lock_file=lock)
    if spec.executor == "slurm":  # a job need not inherit the variables that chose the default
        each = each.replace(cache_dir=spec.cache_dir)
    if spec.durations:
        each = each.replace(durations=root / DURATIONS_FILE)
    durations = render_durations(read_durations(spec.durations)) if spec.durations else ""
    pins = lock.read_bytes() if spec.lock_file and lock.is_file() else b""
    shards = Shards(each, spec.shards or 1, root)
    shards.clear()
    outfolder.claim(out)
    tag_as_generated(root)  # or the shards' results could become part of the project's key
    if pins and not lock.exists():
        lock.write_bytes(pins)
    if durations:
        write_atomically(root / DURATIONS_FILE, durations)
    return shards


def _executor(spec: Spec, shards: Shards, tell: Tell, deadline: float | None) -> Executor:
    if spec.executor == "slurm":
        return SlurmExecutor(shards, sbatch_options(spec.sbatch), tell)
    if spec.executor == "local":
        return PoolExecutor(shards, LocalProcess, spec.cores, tell, deadline)
    # In silence, since the build has shown how the image came about.
    host = ContainerHost(spec, image_packages(spec), Progress())
    return PoolExecutor(shards, host.start, spec.jobs or host.cores, tell, deadline)
