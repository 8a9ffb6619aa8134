"""The spec: one frozen description of what was asked.

Each option is declared here, and nowhere else. After changing one, run `scripts/generate`.
"""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import ValidationError, model_validator

from ci_toolkit.conventions import DEFAULT_SANITIZER
from ci_toolkit.errors import InputError
from ci_toolkit.events import Record
from ci_toolkit.machine import usable_cores
from ci_toolkit.records import RuleRecord
from ci_toolkit.spec import values
from ci_toolkit.spec.option import Input, Option, option

DEFAULT_IMAGE = "debian:13"  # of `--executor docker`
BUILDING = ("build-tsan", "test", "repro", "run", "shell", "export", "cache why")
_WITH_CACHE = (*BUILDING, "doctor", "cache list", "cache verify", "cache prune")
_of_building = partial(option, commands=BUILDING)
Isolation = Annotated[Literal["auto", "fresh", "each"], values.AnyCase]
ToolchainChoice = Annotated[Literal["auto", "system", "managed"], values.AnyCase]
FailOn = Annotated[Literal["all", "findings"], values.AnyCase]
ExecutorName = Annotated[Literal["local", "docker", "slurm"], values.AnyCase]


class Request(Record):
    """The options that `run.json` records, from which `repro` starts."""

    target: str = option(
        "",
        "A shipped recipe, a recipe file or a folder. By default, the project.",
        "TARGET",
        ("test", "run", "shell", "export", "cache why"),
        positional=True,
        path="source",
        secret=True,
    )
    args: values.Words = option(
        (),
        "Tests and options for the suite.",
        "arguments",
        ("test", "run"),
        positional=True,
        secret=True,
        input=Input("Quote them as in a shell; nothing is expanded."),
    )
    python: str | None = _of_building(
        None,
        "The CPython to build, or an instrumented one that you have. By default 3.13, or a "
        "newer one for a project that needs it.",
        "VERSION|PATH",
        path="interpreter",
        input=Input('Quote it: "3.14".'),
        more="other-tools.md#your-own-interpreter",
    )
    toolchain: ToolchainChoice = option(
        "auto",
        "The machine's clang, or ours, which is fetched into the cache. By default the "
        "machine's, if it is complete.",
        "",
        (*BUILDING, "doctor"),
        shards_agree="never mind",
        more="toolchain.md",
    )
    sanitizer: values.SanitizerName = option(
        DEFAULT_SANITIZER,
        "What to look for: thread, address, undefined or address,undefined.",
        "NAME",
        (*BUILDING, "doctor"),
        shards_agree="must",
        more="sanitizers.md",
    )
    sources: values.Pairs = _of_building(
        {},
        "Take a recipe or a requirement from a PATH, a VERSION, a URL or git+URL@REF.",
        "NAME=SOURCE",
        flags=("--source",),
        path="source",
        secret=True,
        more="recipes.md#other-sources-on-the-command-line",
    )
    prebuilt: tuple[str, ...] = _of_building(
        (), "Take this recipe's stock wheel, which is not instrumented.", "NAME"
    )
    requirements: tuple[str, ...] = _of_building(
        (),
        "Add a requirement, or replace a detected one of the same name.",
        "REQUIREMENT",
        flags=("--with",),
        secret=True,
    )
    recipe_options: values.Pairs = _of_building(
        {},
        "Set an option of a recipe.",
        "RECIPE.NAME=VALUE",
        flags=("--option",),
        more="recipes.md#options-of-the-shipped-recipes",
    )
    build_env: values.Variables = _of_building(
        {},
        "Set a variable for the target's build. It is part of the key.",
        "NAME=VALUE",
        secret=True,
        more="projects.md#the-build",
    )
    apt: tuple[str, ...] = _of_building(
        (), "A system package that the target's build needs.", "PACKAGE"
    )
    suite: str = _of_building(
        "default", "Which of the recipe's suites to run, or to prepare for.", "NAME"
    )
    jobs: int | None = _of_building(
        None,
        "How much runs at once. By default, the usable cores.",
        "N",
        flags=("--jobs", "-j"),
        shards_agree="never mind",
        ge=1,
    )
    max_attempts: int | None = _of_building(
        None,
        "Tries for a failed test (default 1), and for a download or another fault of the "
        "infrastructure (default 3).",
        "N",
        shards_agree="never mind",
        ge=1,
    )
    explore: bool = option(
        False,
        "After the tests, make their calls of your code from two threads.",
        shards_agree="must",
        more="exploring.md",
    )
    explore_time: values.Duration = option(
        120.0,
        "The budget for --explore, in each shard. By default 2m.",
        "DURATION",
        input=Input(default="2m"),
    )
    fail_on: FailOn = option(
        "all",
        "Whether failed tests fail the run too, or only new findings do.",
        shards_agree="must",
        more="running.md#failed-tests",
    )
    threads: int = option(
        1, "Run each test in N threads at once.", "N", shards_agree="must", ge=1, le=1024
    )
    repeat: int = option(
        1,
        "Run the selection N times, and say how often each finding showed.",
        "N",
        shards_agree="must",
        ge=1,
    )
    timeout: values.Duration | None = option(
        None, "The limit for one test. By default the suite's, or 600.", "SECONDS"
    )
    walltime: values.Duration | None = option(
        None,
        "Stop in time to have reported within this, such as 50m.",
        "DURATION",
        shards_agree="never mind",
        input=Input("It is for each shard: keep it below GitHub's limit for a job.", "5h30m"),
    )
    env: values.Variables = option(
        {},
        "Set a variable for the tests, or pass on one that looks secret.",
        "NAME[=VALUE]",
        secret=True,
    )
    seed: int = option(0, "Seed Python's hashes and its `random` module.", "N", ge=0, le=2**32 - 1)
    isolation: Isolation = option(
        "auto", "Fork workers where it is safe, never fork, or start a process for each test."
    )


class Replay(Record):
    """What `repro` adds to a run."""

    rules: tuple[RuleRecord, ...] = ()
    sanitizer_options: dict[str, str] = {}
    skipped_rounds: int = 0  # seeds the first round like a later one
    only: tuple[str, ...] | None = None  # a filter on the ids that `args` select
    in_order: bool = False  # one worker, and the tests in the order of `only`


class Spec(Request):
    """With the options that name a place, or that only this machine cares about."""

    command: str = "test"
    replay: Replay = Replay()
    # Where a build leaves its result, for a toolkit outside its container.
    result_file: Path | None = option(None, "", commands=(), path="replaced")
    # The lock is from this run's own dry run, which cannot know that a build needs a newer Python.
    lock_is_draft: bool = option(False, "", commands=())
    # Whether pure Python gets the interpreter without a sanitizer. By default, if it is explored.
    plain_if_pure: bool | None = option(None, "", commands=())

    targets: tuple[str, ...] = option(
        (), "", "TARGET", ("build-tsan", "doctor"), positional=True, path="source"
    )
    step: str = option("", "", "NAME", ("cache why",), positional=True, path="source")
    report: Path = option(Path(), "", "PATH", ("repro", "show"), positional=True, path="read")
    finding: str = option("", "", "FINDING", ("repro",), positional=True)
    bug: str = option("", "", "BUG", ("show",), positional=True)
    markdown: bool = option(
        False,
        "Print for an upstream tracker, with versions and no local path.",
        "",
        ("show",),
    )
    debug: bool = option(False, "Stop gdb on the finding.", "", ("repro",))
    tries: int = option(
        5,
        "Give up after this many runs. By default 5, or more for what showed rarely.",
        "N",
        ("repro",),
        flags=("--repeat",),
        ge=1,
    )
    yes: bool = option(False, "Fetch and run what the report names without asking.", "", ("repro",))

    out: Path | None = option(
        None,
        "Where to write. A run goes by default to a new folder under .ci-toolkit/runs.",
        "DIR",
        ("test", "report", "repro", "export"),
        path="folder",
    )
    suppressions: tuple[Path, ...] = option(
        (), "Add a suppression file.", "FILE", ("test", "run", "shell"), path="read", input=Input()
    )
    baseline: Path | None = option(
        None,
        "An earlier report.json, whose findings count as known.",
        "FILE",
        ("test", "report"),
        path="read",
        once=True,
        input=Input(),
    )
    durations: Path | None = option(
        None, "An earlier report, to balance shards and order tests by.", "FILE", path="read"
    )
    sched_debug: bool = option(False, "Print what is running, what waits, and why.")
    shard: values.WrittenSlice = option(
        values.Slice(), "Run the Ith of N slices; I counts from 1.", "I/N"
    )
    shards: int | None = option(
        None,
        "Build once, run N shards and merge them.",
        "N",
        once=True,
        input=Input("Each is a job, and GitHub allows 256.", 1),
        more="executors.md#shards",
        ge=1,
        le=1000,
    )
    executor: ExecutorName = option(
        "local", "Where the shards run: in processes, in containers or as a job array.", once=True
    )
    sbatch: tuple[str, ...] = option(
        (), "An option for sbatch, such as --sbatch=--partition=debug.", "OPTION", once=True
    )

    lock_file: values.AbsolutePath | None = _of_building(
        None,
        "Use the pins in this file, and write new ones to it.",
        "FILE",
        flags=("--lock",),
        path="replaced",
        input=Input("The workflow only reads it. Without one, each run pins the newest."),
        more="recipes.md#the-lock",
    )
    refresh: bool = _of_building(
        False, "Move git refs and requirements to their newest.", once=True
    )
    install_deps: bool = option(
        False, "Install missing system packages with apt.", "", (*BUILDING, "doctor"), once=True
    )
    cache_dir: values.AbsolutePath = option(
        lambda: platformdirs.user_cache_path("ci-toolkit").absolute(),
        "Where builds are kept. By default, ~/.cache/ci-toolkit on Linux.",
        "DIR",
        _WITH_CACHE,
        variable="CI_TOOLKIT_CACHE_DIR",
        path="folder",
    )
    remote_cache: str | None = _of_building(
        None,
        "A shared cache to read.",
        "URL|DIR",
        path="shared cache",
        once=True,
        input=Input("The secret cache-token allows writing to it."),
        more="cache.md#sharing-builds",
    )
    push: bool = _of_building(
        False,
        "Also write to the shared cache. Its token goes in CI_TOOLKIT_CACHE_TOKEN.",
        once=True,
    )
    container: str | None = _of_building(
        None,
        "Run in an image derived from IMAGE.",
        "IMAGE",
        input=Input(),
        more="executors.md#containers",
    )
    dry_run: bool = _of_building(False, "Show the steps and their keys; build nothing.")
    as_json: bool = option(
        False,
        "Print one JSON document on standard output.",
        "",
        (*_WITH_CACHE, "report"),
        flags=("--json",),
        once=True,
    )

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.push and not self.remote_cache:
            raise InputError("--push needs --remote-cache.")
        if self.sbatch and self.executor != "slurm":
            raise InputError("--sbatch needs --executor slurm.")
        if self.container and self.executor == "slurm":
            raise InputError("--container cannot be combined with --executor slurm.")
        if self.debug and (self.as_json or self.container):
            raise InputError("--debug needs this terminal, so it excludes --json and --container.")
        if self.is_split and self.gives("shard"):
            raise InputError(
                "--shard runs one slice here, so it cannot be combined with --shards or --executor."
            )
        return self

    @classmethod
    def read(cls, given: Mapping[str, Any], place: str = "{flag}") -> Self:
        """From values as people write them. `place` names an option in an error."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            flag = OPTIONS[str(first["loc"][0])].flag
            name = place.format(flag=flag, input=flag.removeprefix("--"))
            reason = first.get("ctx", {}).get("error") or f"{first['msg']}, not {first['input']}"
            raise InputError(f"{name}: {str(reason).rstrip('.')}.") from None

    def to_json(self) -> str:
        # pydantic's own refuses a file's name that is not UTF-8.
        return json.dumps(self.model_dump(exclude_unset=True), default=PurePath.as_posix)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.read(json.loads(text))

    def gives(self, name: str) -> bool:
        """Whether the option was given, be it with its default."""
        return name in self.model_fields_set

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def without(self, *names: str) -> Self:
        kept = self.model_fields_set.difference(names)
        return type(self)().replace(**{name: getattr(self, name) for name in kept})

    def as_build(self) -> Self:
        """The `build-tsan` that this test run needs."""
        others = (name for name, one in OPTIONS.items() if "build-tsan" not in one.commands)
        return self.without(*others).replace(
            command="build-tsan",
            targets=(self.target or ".",),
            container=self.image,
            plain_if_pure=self.allows_plain_python,
        )

    def as_shard(self, number: int) -> Self:
        """Of `shard.total`, with a folder of its own in `out`."""
        assert self.out is not None
        return self.replace(shard=self.shard._replace(number=number), out=self.out / str(number))

    @property
    def allows_plain_python(self) -> bool:
        return self.explore if self.plain_if_pure is None else self.plain_if_pure

    @property
    def is_split(self) -> bool:
        return bool(self.shards) or self.executor != "local"

    @property
    def image(self) -> str | None:
        return self.container or (DEFAULT_IMAGE if self.executor == "docker" else None)

    @property
    def cores(self) -> int:
        return self.jobs or usable_cores()

    @property
    def test_attempts(self) -> int:
        return self.max_attempts or 1

    @property
    def infrastructure_attempts(self) -> int:
        """Retrying what is no test's fault hides nothing, so it is on by default."""
        return self.max_attempts or 3


OPTIONS = {
    name: one for name, field in Spec.model_fields.items() if (one := Option.of(name, field))
}
RECORDED = [OPTIONS[name] for name in Request.model_fields]
