"""What pyproject.toml says of our own dependencies is true."""

import ast
import importlib.metadata
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ci_toolkit.cache.store import Store
from ci_toolkit.sources.uv import uv_command, uv_variables
from tests.conftest import PROJECTS, Toolkit

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [Requirement(line) for line in PROJECT["dependencies"]]
RUN_AS_PROGRAMS = {"pystack"}
TEST_TOOLS = ("hypothesis", "jsonschema", "junitparser", "pytest", "sarif-om")


def imported_modules():
    """By the code that runs on the host. The agent has the project's packages, and not ours."""
    for file in (ROOT / "ci_toolkit").rglob("*.py"):
        if not {"agent", "unittest_plugin.py"} & set(file.relative_to(ROOT).parts):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def test_exactly_what_is_imported_is_declared():
    foreign = set(imported_modules()) - {*sys.stdlib_module_names, "ci_toolkit"}
    providers = importlib.metadata.packages_distributions()
    used = {canonicalize_name(providers[module][0]) for module in foreign}
    assert used | RUN_AS_PROGRAMS == {canonicalize_name(one.name) for one in DECLARED}


@pytest.mark.e2e
@pytest.mark.slow
def test_the_oldest_supported_versions_work(shared_cache, tmp_path):
    python = tmp_path / "venv/bin/python"
    install = ("pip", "install", "--compile-bytecode", "--python", python)
    with Store(shared_cache) as store:
        for arguments in (
            ("venv", "--python", sys.executable, tmp_path / "venv"),
            (*install, "--resolution=lowest-direct", ROOT),
            (*install, *(f"{name}=={importlib.metadata.version(name)}" for name in TEST_TOOLS)),
        ):
            subprocess.run(uv_command(*arguments), env=uv_variables(store), check=True)

    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    installed = importlib.metadata.distributions(path=[str(site)])
    versions = {canonicalize_name(one.name): Version(one.version) for one in installed}
    for one in DECLARED:
        (least,) = (Version(part.version) for part in one.specifier if part.operator == ">=")
        assert versions[one.name].release[:2] == (*least.release, 0)[:2], f"{one} is never tried"

    quick = ("-m", "not e2e and not slow", "-q", "--ignore=tests/report/test_page.py")
    # Each release of pydantic words a schema in its own way.
    quick += ("--deselect=tests/spec/test_generated.py::test_the_generated_files_are_current",)
    subprocess.run([python, "-m", "pytest", *quick], cwd=ROOT, check=True)

    toolkit = Toolkit(shared_cache, tmp_path)  # outside the checkout, so the wheel's files serve
    toolkit.command = (python, "-m", "ci_toolkit")
    tested = toolkit("test", PROJECTS / "zoo", "--json", "--", "tests/test_races.py", expect=1)
    assert (len(tested.json["findings"]), tested.json["problems"]) == (6, [])
    assert "Warning" not in tested.stderr
