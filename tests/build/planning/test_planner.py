"""Which steps and packages a target gets, and what changes their keys."""

import dataclasses

import pytest

from ci_toolkit.build.recovery.diagnosis import Diagnosis
from ci_toolkit.build.recovery.failures import package_key
from ci_toolkit.errors import InputError
from ci_toolkit.sources.requirements import Pinned
from tests.build.plans import CLANG, Index, project
from tests.repositories import write_files


def names(steps):
    return [step.name for step in steps]


def versions(pins):
    return {pin.name: pin.version for pin in pins if not pin.name.startswith("pytest")}


def keys(planner):
    return {step.name: step.key for step in planner.plan().steps}


@pytest.fixture
def diamond(tmp_path):
    """`app` needs `left` and `right`, which both need `base`."""
    for name, needs in {"app": "left, right", "left": "base", "right": "base", "base": ""}.items():
        recipe = f"name: {name}\nsource: {{path: {name}}}\nneeds: [{needs}]\n"
        write_files(tmp_path, {f"{name}.yaml": recipe, **project(name)})
    return tmp_path


def test_each_step_comes_once_and_after_what_it_needs(planner, diamond):
    steps = planner("app.yaml").plan().steps
    assert names(steps) == ["cpython", "base", "left", "right", "app"]
    assert [step.role for step in steps] == ["interpreter", *["dependency"] * 3, "target"]
    assert names(steps[-1].needs) == ["cpython", "left", "right"]


@pytest.mark.parametrize(
    ("file", "added", "reached"),
    [
        ("base/code.c", " ", {"base", "left", "right", "app"}),
        ("left/new.h", "", {"left", "app"}),
        ("right.yaml", "build: {cflags: -O0}", {"right", "app"}),
        ("app.yaml", "build: {requires: generator}", {"app"}),
        ("app.yaml", "suites: {default: {timeout: 5}}", set()),
        ("app/tests/test_it.py", "", set()),
    ],
)
def test_an_edit_reaches_its_step_and_the_dependents_only(planner, diamond, file, added, reached):
    before, path = keys(planner("app.yaml")), diamond / file
    write_files(diamond, {file: (path.read_text() if path.exists() else "") + added})
    assert {
        name for name, key in keys(planner("app.yaml")).items() if key != before[name]
    } == reached


@pytest.mark.parametrize(
    "change",
    [
        {"python": "3.14"},
        {"recipe_options": {"cpython.refcounts": "stock"}},
        {"toolchain": dataclasses.replace(CLANG, digest="another")},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_interpreter_or_compiler_changes_every_key(planner, tmp_path, change):
    write_files(tmp_path, project("app"))
    assert set(keys(planner("app")).values()).isdisjoint(keys(planner("app", **change)).values())


def test_no_path_job_count_or_test_requirement_is_in_a_key(planner, tmp_path):
    before = keys(planner(write_files(tmp_path, project("app")) / "app"))
    (tmp_path / "app").rename(tmp_path / "moved")
    assert keys(planner("moved", jobs=7, requirements=("extra",))) == before


def test_a_folder_with_only_tests_has_only_the_interpreter(planner, tmp_path):
    write_files(tmp_path, {"only/test_it.py": ""})
    plan = planner("only").plan()
    assert names(plan.steps) == ["cpython"]
    assert "pytest" in names(plan.packages)


def test_dependencies_and_test_requirements_are_pinned_and_with_replaces_one(planner, tmp_path):
    rest = "dependencies = ['kept<3', 'never; python_version < \"3.13\"']\n"
    write_files(tmp_path, project("app", rest=rest + "[dependency-groups]\ntest = ['tool<2']"))
    assert versions(planner("app").plan().packages) == {"kept": "2.0", "tool": "1.0"}
    assert versions(planner("app", requirements=("tool==3.0",)).plan().packages)["tool"] == "3.0"


def test_a_requirement_with_a_recipe_is_built_and_compiled_against(planner, tmp_path):
    """Also when only another requirement asks for it."""
    write_files(tmp_path, project("numpy") | project("app", ["numpy", "other"]))
    numpy = {"sources": {"numpy": str(tmp_path / "numpy")}, "index": Index({"user": ["numpy"]})}
    plan = planner("app", requirements=("user",), **numpy).plan()
    assert names(plan.steps) == ["cpython", "numpy", "app"]
    assert versions(plan.packages) == {"user": "9.0"}
    assert names(plan.steps[-1].build_needs) == ["numpy"]
    assert names(plan.steps[-1].build_requirements) == ["other"]


def test_a_prebuilt_recipe_is_the_stock_wheel_of_the_recipes_version(planner, tmp_path):
    write_files(tmp_path, project("app", rest="dependencies = ['numpy']"))
    plan = planner("app", prebuilt=("NumPy",)).plan()
    stock = plan.steps[1]
    assert (stock.name, stock.prebuilt, stock.source) == ("numpy", True, None)
    assert versions(plan.packages) == {"numpy": stock.recipe.version["3.13"]}


def give_up(planning, name, version, **diagnosis):
    key = package_key(Pinned(name=name, version=version), planning.plan().interpreter)
    planning._resolvers.failures.add(key, Diagnosis(**diagnosis))


def test_a_detected_requirement_that_does_not_build_gives_way_step_by_step(planner, tmp_path):
    write_files(tmp_path, project("app") | {"app/requirements-test.txt": "hard==2.0\neasy"})
    planning, tried = planner("app"), []
    while version := versions((plan := planning.plan()).packages).get("hard"):
        tried.append(version)
        give_up(planning, "hard", version)
    assert tried == ["2.0", "9.0", "3.0"]
    assert versions(plan.packages) == {"easy": "9.0"}
    assert "the tests run without hard" in plan.notes[-1]
    assert "hard" not in versions(planner("app").plan().packages)
    assert "hard" in versions(planner("app", refresh=True).plan().packages)


def test_a_requirement_that_the_user_wrote_never_gives_way(planner, tmp_path):
    recipe = {"app/ci-toolkit.yaml": "suites: {default: {requires: hard}}"}
    planning = planner(write_files(tmp_path, project("app") | recipe) / "app")
    give_up(planning, "hard", "9.0")
    assert versions(planning.plan().packages) == {"hard": "9.0"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"python": "3.12"}, "no free-threaded build"),
        ({"python": "3.99"}, "Choose from 3.13, 3.14"),
        ({"python": "3.13t"}, "Add --python 3.14"),
        ({"python": "/bin/python", "sources": {"cpython": "3.14.4"}}, "contradict"),
        ({"prebuilt": ("app",)}, "the project itself has to be built"),
        ({"prebuilt": ("cpython",)}, "nothing checked"),
        ({"prebuilt": ("numpi",)}, "Did you mean 'numpy'"),
        ({"prebuilt": ("numpy",), "sources": {"numpy": "../numpy"}}, "cannot be both"),
        ({"sources": {"numpi": "../numpy"}}, "Did you mean 'numpy'"),
        ({"sources": {"app": "2.0"}}, "a folder has no other versions"),
        ({"requirements": ("not one!",)}, "--with"),
    ],
)
def test_what_cannot_be_planned_is_named(planner, tmp_path, options, words):
    write_files(tmp_path, project("app", rest="requires-python = '>=3.14'"))
    with pytest.raises(InputError) as caught:
        planner("app", **options).plan()
    assert words in caught.value.message + caught.value.hint
