"""What the jobs of the reusable workflow run: its inputs as command lines, keys and outputs."""

import hashlib
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ci_toolkit.cache import upkeep
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import InputError
from ci_toolkit.executors.command import CommandLine
from ci_toolkit.redaction import CACHE_TOKEN_VARIABLE
from ci_toolkit.report.document import DURATIONS_FILE, Document
from ci_toolkit.runfolder import LOCK_FILE

INPUTS_VARIABLE = "CI_TOOLKIT_INPUTS"
MAX_MATRIX_JOBS = 256  # GitHub's limit


def _lines(text: object) -> list[str]:
    lines = (line.strip() for line in str(text).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


Lines = Annotated[tuple[str, ...], BeforeValidator(_lines)]
Words = Annotated[tuple[str, ...], BeforeValidator(lambda text: shlex.split(str(text)))]


class Inputs(BaseModel):
    """The workflow's inputs that reach the toolkit. The YAML itself uses the others."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: name.rstrip("_").replace("_", "-"),
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
    )

    target: Annotated[str, Field(pattern=r"^([^-].*)?$")] = ""
    python: str = ""
    shards: int = Field(default=1, ge=1, le=MAX_MATRIX_JOBS)
    threads: int = Field(default=1, ge=1)
    args: Words = ()
    suite: str = "default"
    source: Lines = ()
    prebuilt: Lines = ()
    with_: Lines = ()
    option: Lines = ()
    lock: str = ""
    env: Lines = ()
    suppressions: Lines = ()
    baseline: str = ""
    repeat: int = Field(default=1, ge=1)
    timeout: str = ""
    walltime: str = ""
    max_attempts: str = ""
    container: str = ""
    remote_cache: str = ""
    runner: str = ""
    working_directory: str = "."
    artifact: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            place = f"The input {first['loc'][0]}" if first["loc"] else INPUTS_VARIABLE
            raise InputError(f"{place}: {first['msg']}.") from None

    @property
    def id(self) -> str:
        """Tells this call of the workflow from others, in this run and in earlier ones."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    def options(self, *names: str) -> tuple[tuple[str, str], ...]:
        """The named inputs as the options of the same names."""
        given = self.model_dump(by_alias=True)
        listed = {n: given[n] if isinstance(given[n], tuple) else (given[n],) for n in names}
        return tuple((f"--{n}", str(value)) for n in names for value in listed[n] if value)


@dataclass(frozen=True)
class Job:
    """The folders here are those that the workflow's YAML checks out, caches and uploads."""

    inputs: Inputs
    workspace: Path
    temporary: Path

    @classmethod
    def current(cls) -> Self:
        names = (INPUTS_VARIABLE, "GITHUB_WORKSPACE", "RUNNER_TEMP")
        if missing := [name for name in names if not os.environ.get(name)]:
            raise InputError(
                f"{missing[0]} is not set.", hint="Only the reusable workflow runs this command."
            )
        inputs, workspace, temporary = (os.environ[name] for name in names)
        return cls(Inputs.parse(inputs), Path(workspace), Path(temporary))

    @property
    def project(self) -> Path:
        return self.workspace / "project" / self.inputs.working_directory

    @property
    def cache(self) -> Path:
        return self.workspace / "ci-toolkit-cache"

    @property
    def carried_durations(self) -> Path:
        return self.workspace / "ci-toolkit-durations" / DURATIONS_FILE

    @property
    def lock(self) -> Path:
        return self.temporary / "plan" / LOCK_FILE

    @property
    def durations(self) -> Path:
        """The copy that every shard gets, also one that is run again days later."""
        return self.temporary / "plan" / DURATIONS_FILE

    @property
    def shard(self) -> Path:
        return self.temporary / "shard"

    @property
    def shards(self) -> Path:
        return self.temporary / "shards"

    @property
    def report(self) -> Path:
        return self.temporary / "report"

    def _building(self, name: str) -> CommandLine:
        shared = "python suite source prebuilt with option container remote-cache"
        target = (self.inputs.target or ".",)
        command = CommandLine(name, self.inputs.options(*shared.split()), target)
        command = command.setting("--cache-dir", self.cache).setting("--lock", self.lock)
        return command.setting("--install-deps")

    def build_command(self, *, push: bool = False) -> CommandLine:
        command = self._building("build-tsan")
        return command.setting("--push") if push and self.inputs.remote_cache else command

    def test_command(self, shard: int) -> CommandLine:
        own = "threads repeat timeout walltime max-attempts suppressions baseline env"
        command = self._building("test")
        options = (*command.options, *self.inputs.options(*own.split()))
        command = replace(command, options=options, trailing=self.inputs.args or None)
        if self.durations.is_file():
            command = command.setting("--durations", self.durations)
        command = command.setting("--shard", f"{shard}/{self.inputs.shards}")
        return command.setting("--out", self.shard)


def cache_outputs(inputs: Inputs, interpreter_key: str, whole_key: str) -> dict[str, str]:
    """Without an exact match, any cache that holds the same interpreter is worth having."""
    same_interpreter = f"ci-toolkit-builds-{interpreter_key}-"
    same_call = f"{same_interpreter}{inputs.id}-"
    return {
        "cache-key": same_call + whole_key,
        "cache-prefixes": f"{same_call}\n{same_interpreter}",
    }


def partial_key(cache_key: str, run: str) -> str:
    """For what a failed build finished. GitHub never replaces a cache: the real key stays free."""
    return f"{cache_key.rpartition('-')[0]}-partial-{run}"


def trim_cache(cache: Path, build_started: float) -> None:
    """Keeps what this build used, and ccache, or each saved cache would hold all before it."""
    store = Store(cache)
    for item in upkeep.items(store):
        is_stale = item.last_used < build_started - 1  # file times lag the clock a little
        if item.name != "ccache" and (is_stale or item.kind == "work"):
            upkeep.remove(store, item.path, item.lock)


def may_push(variables: Mapping[str, str]) -> bool:
    """Whoever pushes runs code for all who pull, so code that is under review never does."""
    event = variables.get("GITHUB_EVENT_NAME", "")
    return bool(variables.get(CACHE_TOKEN_VARIABLE)) and event in (
        "push",
        "schedule",
        "workflow_dispatch",
    )


def ran_without_fault(shard: Document) -> bool:
    """Such a slice may be incomplete alone, as when all of it is skipped, and fine in the whole."""
    outcomes = {test.outcome for test in shard.tests}
    return bool(outcomes) and not shard.interrupted and outcomes <= {"passed", "skipped", "xfailed"}


def job_problems(build: str, test: str, *, found_fault: bool) -> list[str]:
    """What the jobs' results add: an earlier attempt's artifact must not pass for a lost one."""
    ended = {"failure": "failed", "cancelled": "was cancelled", "skipped": "was skipped"}
    if build != "success":
        return [f"The build job {ended.get(build, 'gave no result')}."]
    if test == "success" or (test == "failure" and found_fault):
        return []
    return [f"A shard's job {ended.get(test, 'gave no result')}."]


def write_outputs(outputs: Mapping[str, str]) -> None:
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        for name, value in outputs.items():
            end = os.urandom(8).hex()
            file.write(f"{name}<<{end}\n{value}\n{end}\n")
