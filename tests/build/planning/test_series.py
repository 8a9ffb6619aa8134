"""Which Python a project gets without an option. Nothing here builds a second interpreter."""

import json
import zipfile

import pytest

from ci_toolkit.build.recovery.diagnosis import diagnose
from ci_toolkit.errors import InputError
from tests.build.plans import project
from tests.repositories import write_files

NEWER = "requires-python = '>=3.14'"
ASKS = "RuntimeError: This does not support free-threaded CPython 3.13. Upgrade to 3.14 or newer."


@pytest.mark.parametrize(
    ("rest", "recipe", "options", "series", "reason"),
    [
        ("", "", {}, "3.13", "the default"),
        ("requires-python = '>=3.9'", "", {}, "3.13", "the default"),
        (NEWER, "", {}, "3.14", "app requires Python >=3.14"),
        ("requires-python = '!=3.13.*'", "", {}, "3.14", "app requires"),
        ("", "python: 3.14", {}, "3.14", "the recipe of app"),
        ("", "python: 3.14T\r\n", {}, "3.14", "the recipe of app"),
        ("", "needs: [base]", {}, "3.14", "the recipe of base"),
        ("", "needs: [base]\npython: 3.13", {}, "3.13", "the recipe of app"),
        ("", "python: 3.14", {"python": "3.13"}, "3.13", "--python"),
        ("", "python: 3.14", {"sources": {"cpython": "3.13.15"}}, "3.13", "--source cpython"),
    ],
)
def test_the_order_of_choice(planner, tmp_path, rest, recipe, options, series, reason):
    base = {"app/base.yaml": "source: {path: ../base}\npython: '3.14'", **project("base")}
    own = {"app/ci-toolkit.yaml": recipe} if recipe else {}
    write_files(tmp_path, project("app", rest=rest) | base | own)
    plan = planner("app", **options).plan()
    assert (plan.interpreter.series, reason in plan.choice.reason) == (series, True)


@pytest.mark.parametrize(
    ("rest", "recipe", "words"),
    [
        ("", "python: 3.99", "ci-toolkit.yaml:2: no free-threaded Python 3.99"),
        ("", "python: 3.9.1", "ci-toolkit.yaml:2: no free-threaded Python 3.9.1"),
        ("", "python: /bin/python", "is no Python series"),
        (NEWER, "python: 3.13", "app needs Python >=3.14"),
        ("requires-python = '>=3.99'", "", "app needs Python >=3.99"),
    ],
)
def test_a_series_that_cannot_be_had_is_named(planner, tmp_path, rest, recipe, words):
    write_files(
        tmp_path, project("app", rest=rest) | {"app/ci-toolkit.yaml": f"name: app\n{recipe}"}
    )
    with pytest.raises(InputError) as caught:
        planner("app").plan()
    assert words in caught.value.message


@pytest.mark.parametrize(
    ("output", "series"),
    [
        (ASKS, "3.14"),
        ("error: this needs Python 3.99", "3.13"),
        ("a.c:1:1: error: expected ';'", "3.13"),
    ],
)
def test_only_a_failure_that_a_known_series_cures_moves_on(planner, tmp_path, output, series):
    write_files(tmp_path, project("app"))
    first = planner("app")
    first._resolvers.failures.add(first.plan().steps[-1].key, diagnose(output, "3.13", None))
    assert first.plan().interpreter.series == planner("app").plan().interpreter.series == series
    assert planner("app", python="3.13").plan().interpreter.series == "3.13"
    assert planner("app", refresh=True).plan().interpreter.series == "3.13"


@pytest.mark.parametrize(
    ("name", "series"),
    [
        ("PyNew_Call", "3.14"),
        ("PyNew_Cal", "3.13"),
        ("_PyInner_New", "3.14"),
        ("PyOpened_Call", "3.14"),
        ("_PyWithdrawn_Call", "3.13"),
        ("_PyLock_Suspend", "3.14"),
    ],
)
def test_a_missing_name_moves_on_if_the_newer_headers_offer_it_further(
    planner, tmp_path, monkeypatch, name, series
):
    older = {"Include/internal/inner.h": "void PyOpened_Call(), _PyWithdrawn_Call();"}
    newer = {
        "Include/cpython/new.h": "void PyNew_Call(), PyOpened_Call();",
        "Include/internal/inner.h": "void _PyInner_New(), _PyWithdrawn_Call();",
    }

    for headers in (older, newer):
        headers["Include/internal/pycore_lock.h"] = "void _PyLock_Suspend();"
        headers["Include/lock.h"] = "// See _PyLock_Suspend,\n/* and\nPyNew_Cal. */"

    def unpack(self, name, addresses, sha256, target):
        write_files(target, newer if "3.14" in next(iter(addresses)) else older)

    monkeypatch.setattr("ci_toolkit.sources.download.Downloader.unpack", unpack)
    write_files(tmp_path, project("app"))
    write_files(tmp_path, {"app/a.c": '#if NEWER\n#include "internal/pycore_lock.h"\n#endif'})
    planning = planner("app")
    output = f"a.c:1:1: error: use of undeclared identifier '{name}'"
    diagnosis = diagnose(output, "3.13", None, tmp_path / "app")
    planning._resolvers.failures.add(planning.plan().steps[-1].key, diagnosis)
    assert planning.plan().interpreter.series == series


def planned(toolkit, folder, *options, env=None):
    done = toolkit("build-tsan", "--dry-run", "--json", *options, cwd=folder, env=env, expect=0)
    series = done.json["python"]["version"][:4]
    assert f"Python {series} is used, because {done.json['python']['reason']}." in done.stderr
    return series


@pytest.mark.e2e
def test_a_lock_keeps_its_series(toolkit, copy_project, tmp_path, default_python):
    tiny, old, new = copy_project("tiny"), tmp_path / "old.json", tmp_path / "new.json"
    assert planned(toolkit, tiny, "--lock", old) == "3.13"
    planned(toolkit, tiny, "--lock", new, "--python", "3.14")
    assert planned(toolkit, tiny, "--lock", new) == "3.14"

    # As earlier releases wrote it.
    stored = json.loads(new.read_text())
    for pin in stored["pins"].values():
        del pin["python"]
    new.write_text(json.dumps(stored))
    assert planned(toolkit, tiny, "--lock", new) == "3.14"
    assert json.loads(new.read_text()) == stored

    settings = tiny / "pyproject.toml"
    settings.write_text(settings.read_text().replace("[project]\n", f"[project]\n{NEWER}\n"))
    refused = toolkit("build-tsan", "--dry-run", "--lock", old, cwd=tiny, expect=2)
    assert "The lock keeps Python 3.13" in refused.stderr


@pytest.mark.e2e
def test_a_requirement_with_wheels_only_for_a_newer_python_gets_that(toolkit, tmp_path):
    write_files(tmp_path, project("app", rest="dependencies = ['only-on-newer']"))
    (links := tmp_path / "links").mkdir()
    with zipfile.ZipFile(links / "only_on_newer-1.0-py314-none-any.whl", "w") as wheel:
        metadata = "Metadata-Version: 2.2\nName: only-on-newer\nVersion: 1.0\n"
        files = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\nTag: py314-none-any\n"}
        folder = "only_on_newer-1.0.dist-info"
        files["RECORD"] = "".join(f"{folder}/{name},,\n" for name in (*files, "RECORD"))
        for name, text in files.items():
            wheel.writestr(f"{folder}/{name}", text)
    assert planned(toolkit, tmp_path / "app", env={"UV_FIND_LINKS": str(links)}) == "3.14"


@pytest.mark.e2e
def test_a_build_that_asks_for_a_newer_python_is_planned_on_it(toolkit, copy_project, tmp_path):
    source = copy_project("tiny") / "answer.c"
    asks = f'// {tmp_path}\n#error "free-threaded builds need Python 3.14 or later"\n'
    source.write_text(asks + source.read_text())
    fixed = toolkit("test", "--python", "3.13", cwd=source.parent, expect=3)
    assert "--python 3.14" in fixed.output
    assert planned(toolkit, source.parent) == "3.14"
