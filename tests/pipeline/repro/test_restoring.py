import json
from types import SimpleNamespace

import pytest

from ci_toolkit.errors import InputError
from ci_toolkit.pipeline.in_container import image_packages
from ci_toolkit.pipeline.repro.consent import unexpected_pins, unvouched_options
from ci_toolkit.pipeline.repro.differences import differences
from ci_toolkit.pipeline.repro.restoring import restore, restore_all
from ci_toolkit.pipeline.repro.subjects import chosen_subjects
from ci_toolkit.report.document import Document
from ci_toolkit.sanitizer.options import run_options
from ci_toolkit.sources.lock import Lock, Pin
from ci_toolkit.spec.model import Spec


def report(**fields):
    return Document.model_validate({"verdict": "failed", "request": {}, **fields})


def saved(folder, **fields):
    fields = {"schema": 1, "verdict": "failed", "findings": [finding("aa", "new")], **fields}
    (folder / "report.json").write_text(json.dumps(fields))
    return folder / "report.json"


def restored(folder, request, **given):
    original = report(request=request, sanitizer_options=run_options({}))
    given = Spec(command="repro", **given)
    spec = restore(original, [], given, folder).spec
    return SimpleNamespace(spec=spec, named=tuple(unvouched_options(spec, given, folder)))


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"python": "3.14", "suite": "upstream", "prebuilt": ["jaxlib"]},
        {"sources": {"numpy": ".", "cpython": "3.13.5"}},
        {"env": {"JAX_ENABLE_X64": "True", "OMP_NUM_THREADS": "4"}},
        {"args": ["tests/test_a.py::test_b", "-k", "a or b", "-x", "--deselect=tests/c.py"]},
    ],
)
def test_choosing_among_the_users_own_things_needs_no_consent(tmp_path, request_):
    assert restored(tmp_path, request_).named == ()


@pytest.mark.parametrize(
    ("request_", "shown"),
    [
        ({"python": "bin/python"}, "--python bin/python"),
        ({"sources": {"numpy": "git+https://a.invalid/n@main"}}, "git+https://a.invalid/n@main"),
        ({"sources": {"numpy": ".."}}, "--source numpy=.."),
        ({"requirements": ["stranger"]}, "--with stranger"),
        ({"prebuilt": ["zoo"]}, "--prebuilt zoo"),
        ({"env": {"LD_PRELOAD": "x.so"}}, "--env LD_PRELOAD=x.so"),
        ({"env": {"PATH": None}}, "--env PATH"),
        ({"args": ["--basetemp=src"]}, "--basetemp=src"),
        ({"args": ["-k", "-p"]}, "-k -p"),
        ({"args": ["@options"]}, "@options"),
        ({"args": ["tests/../../test_a.py"]}, "tests/../../test_a.py"),
    ],
)
def test_all_else_is_shown(tmp_path, request_, shown):
    (named,) = restored(tmp_path, request_).named
    assert named.endswith(shown)


def test_what_the_user_types_wins_and_needs_no_consent(tmp_path):
    request = {"sources": {"numpy": "../gone"}, "requirements": ["Six==1.0"]}
    result = restored(tmp_path, request, sources={"numpy": "mine"}, requirements=("six",))
    assert (result.spec.sources, result.spec.requirements) == ({"numpy": "mine"}, ("six",))
    assert result.named == ()


@pytest.mark.parametrize(
    ("target", "expected"),
    [("numpy", "numpy"), ("inner", "./inner"), ("..", "."), ("/etc", "."), ("absent", ".")],
)
def test_the_target_is_never_outside_the_checkout(tmp_path, target, expected):
    (tmp_path / "inner").mkdir()
    assert restored(tmp_path, {"target": target}).spec.target == expected


@pytest.mark.parametrize("request_", [{"threads": 10**6}, {"timeout": -1}, {"seed": -1}])
def test_values_that_no_run_can_have_are_refused(tmp_path, request_):
    with pytest.raises(InputError, match=next(iter(request_))):
        restore_all(Spec(report=saved(tmp_path, request=request_)), tmp_path)


def lock(*packages, commit="a" * 40):
    return Lock(
        pins={
            "1": Pin(kind="requirements", subject="tests", value=list(packages)),
            "2": Pin(kind="git", subject="git+own@main", value=commit),
        }
    )


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (lock({"name": "pytest", "version": "8.0"}), []),
        (lock({"name": "stranger", "version": "1"}), ["the package stranger 1"]),
        (lock({"name": "pytest", "url": "file:/p.whl"}), ["the package pytest file:/p.whl"]),
        (
            lock({"name": "pytest", "version": "9.0", "url": "file:/p.whl"}),
            ["the package pytest file:/p.whl"],
        ),
        (lock(commit="b" * 40), [f"the source git+own@main at {'b' * 40}"]),
    ],
)
def test_a_lock_may_only_choose_releases_of_the_checkouts_own_packages(reported, expected):
    assert unexpected_pins(reported, lock({"name": "pytest", "version": "9.0"})) == expected


def finding(id, status, **fields):
    fixed = {"kind": "data race", "functions": ["f"], "count": 1, "tests": ["racy"], "repro": ""}
    return {"id": id, "status": status, **fixed, **fields}


FAILED = {"id": "broken", "outcome": "crashed", "seconds": 1, "findings": []}


@pytest.mark.parametrize(
    ("findings", "tests", "wanted", "expected"),
    [
        ([finding("aa", "new"), finding("bb", "known")], [FAILED], None, ["aa"]),
        ([finding("bb", "known")], [FAILED], None, ["broken"]),
        ([finding("bb", "known")], [], None, ["bb"]),
        ([finding("aa", "new"), finding("bb", "known")], [], "B", ["bb"]),
        ([finding("aa", "new"), finding("bb", "known")], [], "racy", ["aa", "bb"]),
        ([finding("aa", "new")], [FAILED], "broken", ["broken"]),
    ],
)
def test_the_default_is_what_made_the_run_red(findings, tests, wanted, expected):
    subjects = chosen_subjects(report(findings=findings, tests=tests), wanted)
    assert [subject.id for subject in subjects] == expected


def test_the_shortest_history_is_replayed():
    preceding = {"first": [], "late": ["a", "b"], "soon": ["c"]}
    original = report(findings=[finding("aa", "new", preceding_tests=preceding)])
    assert chosen_subjects(original, None)[0].history == ("c", "soon")


def test_differences_name_what_changed_and_how():
    def run(compiler, digest, pytest_version):
        library = {"name": "zoo", "version": "1", "key": digest, "role": "target"}
        environment = {
            "key": digest,
            "compiler": compiler,
            "libraries": [library | {"source_digest": digest}],
            "packages": {"pytest": pytest_version},
        }
        return report(environment=environment)

    original = run("clang 18", "a", "8.0")
    assert differences(original, original) == []
    assert differences(original, run("clang 19", "b", "9.0")) == [
        "compiler: clang 18 -> clang 19",
        "the source of zoo: changed",
        "package pytest: 8.0 -> 9.0",
    ]


@pytest.mark.parametrize(
    ("given", "suite"), [({}, "gpu"), ({"suite": "cpu"}, "cpu"), ({"suite": "default"}, "default")]
)
def test_the_suite_is_the_reports_unless_one_is_named(tmp_path, given, suite):
    assert restored(tmp_path, {"suite": "gpu"}, **given).spec.suite == suite


def test_limits_of_the_original_machine_are_not_restored(tmp_path):
    spec = restored(tmp_path, {"jobs": 64, "walltime": 5, "max_attempts": 9, "seed": 3}).spec
    assert (spec.jobs, spec.walltime, spec.max_attempts, spec.seed) == (None, None, None, 3)


@pytest.mark.parametrize("blas", ["openblas", "bundled"])
def test_the_image_gets_the_packages_of_the_reports_options(tmp_path, blas):
    request = {"target": "numpy", "recipe_options": {"numpy.blas": blas}}
    packages = image_packages(Spec(command="repro", report=saved(tmp_path, request=request)))
    assert ("libopenblas-dev" in packages) is (blas == "openblas")


@pytest.mark.parametrize(
    ("shown", "given", "tries"), [(20, {}, 5), (19, {}, 20), (1, {}, 60), (1, {"tries": 2}, 2)]
)
def test_what_showed_rarely_gets_more_runs(tmp_path, shown, given, tries):
    findings = [finding("aa", "new") | {"rounds": shown}]
    path = saved(tmp_path, request={"repeat": 20}, findings=findings)
    (one,) = restore_all(Spec(command="repro", report=path, **given), tmp_path)
    assert one.spec.tries == tries
