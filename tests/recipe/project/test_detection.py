"""What a project's own files say about its tests."""

import json

import jsonschema
import pytest
import yaml

from ci_toolkit import shipped
from ci_toolkit.cli.main import cli
from ci_toolkit.errors import InputError
from ci_toolkit.recipe.catalog import load_target
from ci_toolkit.recipe.json_schema import json_schema
from ci_toolkit.recipe.project.test_requirements import detect_suite
from tests.repositories import write_files

CIBUILDWHEEL = "[tool.cibuildwheel]\ntest-requires = "
PLACES = {
    "group 'tests'": {
        "pyproject.toml": "[dependency-groups]\nbase = ['wanted>=2']\n"
        "tests = [{include-group = 'base'}]\ndev = ['other']"
    },
    "group 'test-unit'": {
        "pyproject.toml": "[dependency-groups]\ntest-base = ['other']\ntest-unit = ['wanted>=2']"
    },
    "group 'dev'": {"pyproject.toml": "[dependency-groups]\ndev = ['wanted>=2', 'ruff', 'mypy']"},
    "extra 'test'": {"pyproject.toml": "[project.optional-dependencies]\nTest = ['wanted>=2']"},
    "extra 'testing'": {
        "setup.py": "EXTRAS = {'testing': ['wanted>=2']}\nsetup(extras_require=EXTRAS)"
    },
    "cibuildwheel": {"pyproject.toml": CIBUILDWHEEL + "['wanted>=2']"},
    "cibuildwheel's": {
        "pyproject.toml": CIBUILDWHEEL + "'-r {project}/ci/wheels.txt'",
        "ci/wheels.txt": "wanted>=2",
    },
    "tox.ini": {"tox.ini": "[testenv]\ndeps =\n    wanted>=2\n    py27: other\ncommands = pytest"},
    "requirements/test.txt": {
        "requirements/test.txt": "-r base.txt\n-e .",
        "requirements/base.txt": "# Why.\nwanted>=2  # why",
    },
    "Hatch's environment 'test'": {
        "pyproject.toml": "[tool.hatch.envs.test]\ndependencies = ['wanted>=2']"
    },
    "PDM's group 'test'": {"pyproject.toml": "[tool.pdm.dev-dependencies]\ntest = ['wanted>=2']"},
    "uv's dev-dependencies": {"pyproject.toml": "[tool.uv]\ndev-dependencies = ['wanted>=2']"},
    "Test-Requirements.txt": {"Test-Requirements.txt": "\ufeffwanted>=2 \r\n\r\n"},
}


def detect(folder, files):
    return detect_suite(write_files(folder, files), "own", "3.13")


@pytest.mark.parametrize("place", PLACES)
def test_requirements_are_found_and_their_place_is_named(tmp_path, place):
    found = detect(tmp_path, PLACES[place])
    assert found.requirements == ("wanted>=2",)
    assert place in found.origin


def test_what_settings_and_tests_use_is_added_where_no_list_has_it(tmp_path):
    files = {
        "pytest.ini": "[pytest]\naddopts = --cov=own -n auto",
        "tests/test_it.py": "import hypothesis\nimport own\nimport helper\nimport unheard_of",
        "tests/helper.py": "",
        ".coveragerc": "[run]\nplugins = Cython.Coverage",
    }
    found = detect(tmp_path, files).requirements
    assert sorted(found) == ["cython", "hypothesis", "pytest-cov", "pytest-xdist"]


def test_an_import_inside_a_function_is_supplied_only_if_the_build_needs_it_too(tmp_path):
    files = {
        "pyproject.toml": "[build-system]\nrequires = ['setuptools==70', 'cython']",
        "tests/test_it.py": "def test_it():\n    import setuptools\n    import scipy",
    }
    assert detect(tmp_path, files).requirements == ("setuptools",)


def test_a_pytest_too_old_for_the_runner_is_passed_over_with_a_note(tmp_path):
    found = detect(tmp_path, {"requirements-test.txt": "pytest<5\nwanted"})
    assert found.requirements == ("wanted",)
    assert "pytest<5" in found.notes[0]


def test_a_linter_plugin_is_installed_only_if_the_settings_turn_it_on(tmp_path):
    files = {
        "requirements-test.txt": "pytest-flake8\npytest_mypy\nwanted",
        "pytest.ini": "[pytest]\naddopts = --mypy",
    }
    assert detect(tmp_path, files).requirements == ("pytest_mypy", "wanted")


@pytest.mark.parametrize("table", ["group.dev.dependencies", "dev-dependencies"])
def test_of_poetrys_lists_only_the_names_are_taken(tmp_path, table):
    files = {"pyproject.toml": f"[tool.poetry.{table}]\npython = '^3.9'\nwanted = '^2'"}
    assert detect(tmp_path, files).by_origin == {"Poetry's group 'dev'": ("wanted",)}


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ("['not one!']", "no requirement"),
        ("'wanted'", "cannot be read"),
        ("[{include-group = 'absent'}]", "'absent' not found"),
        ("[{include-group = 'test'}]", "includes itself"),
        ("[1]", "Invalid dependency group item"),
    ],
)
def test_a_broken_list_is_named(tmp_path, group, cause):
    with pytest.raises(InputError, match=r"pyproject\.toml.*'test'") as caught:
        detect(tmp_path, {"pyproject.toml": f"[dependency-groups]\ntest = {group}"})
    assert cause in caught.value.message + caught.value.detail


@pytest.mark.parametrize(
    ("files", "tests", "args"),
    [
        ({"tests/test_a.py": "", "vendor/lib/test_b.py": ""}, (), ("--ignore=vendor",)),
        ({"tests/tests.py": ""}, ("tests/tests.py",), ()),
        (
            {
                "pyproject.toml": "[tool.cibuildwheel]\ntest-command = 'pytest {project}/checks'",
                "checks/test_a.py": "",
                "other/test_b.py": "",
            },
            ("checks",),
            (),
        ),
        ({"pytest.ini": "[pytest]\ntestpaths = a", "docs/test_b.py": ""}, (), ()),
    ],
    ids=["vendored-tests", "unittest-names", "test-command", "own-settings"],
)
def test_the_selection_is_the_projects_own_suite(tmp_path, files, tests, args):
    selection = detect(tmp_path, files).selection
    assert (selection.tests, selection.args) == (tests, args)


def test_the_shipped_json_schema_is_current_and_fits_the_recipes():
    schema = json.loads((shipped.RECIPES / "schema.json").read_text())
    assert schema == json.loads(json.dumps(json_schema())), "write it anew: ci-toolkit schema"
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    for file in shipped.RECIPES.glob("*.yaml"):
        validator.validate(yaml.safe_load(file.read_text()))
    with pytest.raises(jsonschema.ValidationError):
        validator.validate({"suites": {"default": {"timeuot": 5}}})


def test_init_writes_what_was_detected_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"setup.py": "setup(name='own')", "requirements-test.txt": "wanted>=2"})
    assert not cli.main(["init"], standalone_mode=False)
    recipe, workflow = tmp_path / "ci-toolkit.yaml", tmp_path / ".github/workflows/tsan.yml"
    assert "tsan.yml@" in yaml.safe_load(workflow.read_text())["jobs"]["tsan"]["uses"]
    assert load_target(str(tmp_path)).name == "own"

    recipe.write_text(recipe.read_text().replace("# requires:", "requires:"))
    workflow.write_text("mine")
    assert not cli.main(["init"], standalone_mode=False)
    assert load_target(str(tmp_path)).suites["default"].requires == ("wanted>=2",)
    assert workflow.read_text() == "mine"
