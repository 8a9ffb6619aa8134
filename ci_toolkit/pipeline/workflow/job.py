"""One job's inputs, folders and outputs."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from ci_toolkit.errors import InputError
from ci_toolkit.pipeline.workflow.inputs import spec_of, text_of
from ci_toolkit.report.document import DURATIONS_FILE
from ci_toolkit.runfolder import LOCK_FILE
from ci_toolkit.spec.model import Spec
from ci_toolkit.spec.values import Slice

INPUTS_VARIABLE = "CI_TOOLKIT_INPUTS"


class Job:
    """The folders here are those that the workflow's YAML checks out, caches and uploads."""

    def __init__(self, inputs: Mapping[str, object], workspace: Path, temporary: Path) -> None:
        self.inputs = inputs
        self.project = workspace / "project" / self.text("working-directory")
        self.cache = workspace / "ci-toolkit-cache"
        self.base = workspace / "ci-toolkit-base"  # the entries that are cached apart
        self.carried_durations = workspace / "ci-toolkit-durations" / DURATIONS_FILE
        self.planned = temporary / "planned" / "result.json"
        self.lock = temporary / "plan" / LOCK_FILE
        # The copy that every shard gets, also one that is run again days later.
        self.durations = temporary / "plan" / DURATIONS_FILE
        self.shard = temporary / "shard"
        self.shards = temporary / "shards"
        self.report = temporary / "report"
        self.namesake = temporary / "namesake"  # the artifact that has the report's name already

    @classmethod
    def current(cls) -> Self:
        names = (INPUTS_VARIABLE, "GITHUB_WORKSPACE", "RUNNER_TEMP")
        if missing := [name for name in names if not os.environ.get(name)]:
            raise InputError(
                f"{missing[0]} is not set.", hint="Only the reusable workflow runs this command."
            )
        inputs, workspace, temporary = (os.environ[name] for name in names)
        try:
            parsed = TypeAdapter(dict[str, object]).validate_json(inputs)
        except ValidationError as error:
            raise InputError(f"{INPUTS_VARIABLE}: {error.errors()[0]['msg']}.") from None
        return cls(parsed, Path(workspace), Path(temporary))

    @property
    def id(self) -> str:
        """Tells this call of the workflow from others, in this run and in earlier ones."""
        ignored = ("toolkit-", "timeout-minutes")
        telling = {k: value for k, value in self.inputs.items() if not k.startswith(ignored)}
        return hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()[:12]

    def text(self, name: str) -> str:
        return text_of(self.inputs, name)

    def enter_project(self) -> Spec:
        """The inputs, whose paths are relative to the project."""
        if not self.project.is_dir():
            folder = self.text("working-directory")
            raise InputError(f"The input working-directory: {folder} is no folder.")
        os.chdir(self.project)
        return spec_of(self.inputs)

    def placed(self, asked: Spec) -> Spec:
        return asked.replace(
            cache_dir=self.cache,
            lock_file=self.lock,
            lock_is_draft=not asked.lock_file,
            install_deps=True,
        )

    def shard_spec(self, asked: Spec, number: int) -> Spec:
        spec = self.placed(asked).without("shards")
        if number > (asked.shards or 1):
            raise InputError(f"There is no shard {number} of {asked.shards or 1}.")
        if self.durations.is_file():
            spec = spec.replace(durations=self.durations)
        return spec.replace(shard=Slice(number, asked.shards or 1), out=self.shard)


def write_outputs(outputs: Mapping[str, str]) -> None:
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        for name, value in outputs.items():
            end = os.urandom(8).hex()
            file.write(f"{name}<<{end}\n{value}\n{end}\n")
