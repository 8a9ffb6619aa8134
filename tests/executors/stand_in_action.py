"""Stands in for GitHub's own actions under act, with a folder in place of GitHub's storage.

It keeps the rules that the workflow leans on: a cache is never replaced and is found by prefix,
an artifact's name is taken once, and a lone match of a pattern gets no folder of its own.
"""

import fnmatch
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

STORE = Path(os.environ["STAND_IN_STORE"])
PROJECT = os.environ["STAND_IN_PROJECT"]
WORKSPACE = Path(os.environ["GITHUB_WORKSPACE"])


def append(variable, line):
    with open(os.environ[variable], "a") as file:
        file.write(f"{line}\n")


def checkout(inputs):
    name = f"{inputs['repository']}@{inputs['ref']}" if inputs["repository"] else PROJECT
    shutil.copytree(STORE / "repositories" / name, WORKSPACE / inputs["path"], dirs_exist_ok=True)


def setup_python(inputs):
    append("GITHUB_PATH", Path(sys.executable).parent)


def restore(inputs):
    saved = sorted((STORE / "caches").iterdir(), key=os.path.getmtime, reverse=True)
    prefixes = [inputs["key"], *inputs["restore-keys"].split()]
    found = [path for prefix in prefixes for path in saved if path.name.startswith(prefix)]
    if found:
        subprocess.run(["tar", "-C", WORKSPACE, "-xf", found[0]], check=True)
        append("GITHUB_OUTPUT", f"cache-hit={json.dumps(found[0].name == inputs['key'])}")


def save(inputs):
    archive = STORE / "caches" / inputs["key"]
    if not archive.exists():
        subprocess.run(["tar", "-C", WORKSPACE, "-cf", archive, inputs["path"]], check=True)


def upload_artifact(inputs):
    artifact = STORE / "artifacts" / inputs["name"]
    if fnmatch.fnmatch(artifact.name, os.environ.get("STAND_IN_WITHHOLD", "")):
        return
    if inputs["overwrite"] == "true":
        shutil.rmtree(artifact, ignore_errors=True)
    if Path(inputs["path"]).exists() or inputs["if-no-files-found"] == "error":
        shutil.copytree(inputs["path"], artifact, ignore=shutil.ignore_patterns(".*"))


def download_artifact(inputs):
    artifacts = STORE / "artifacts"
    found = [artifacts / inputs["name"]] if inputs["name"] else [*artifacts.glob(inputs["pattern"])]
    for artifact in found:
        shutil.copytree(artifact, Path(inputs["path"], artifact.name if len(found) > 1 else ""))


def upload_sarif(inputs):
    shutil.copy(inputs["sarif_file"], STORE / "code-scanning.sarif")


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](json.loads(os.environ["STAND_IN_INPUTS"]))
