"""With the 15 most used plugins of pytest, a run's verdict is that of plain pytest."""

import textwrap
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.e2e

PLUGINS = [
    *("anyio", "hypothesis", "syrupy"),
    *(f"pytest-{name}" for name in ("asyncio", "benchmark", "cov", "django", "env", "html")),
    *(f"pytest-{name}" for name in ("metadata", "mock", "randomly", "rerunfailures", "timeout")),
    "pytest-xdist",
]
WITH_ALL = [word for plugin in (*PLUGINS, "django") for word in ("--with", plugin)]
SETTINGS = """
    [pytest]
    addopts = --cov=tests --html=report.html --metadata stage test --benchmark-disable
    DJANGO_SETTINGS_MODULE = site_settings
    pythonpath = .
    env = STAGE=test
    timeout = 600
"""
# Each test fails if WRONG is 1.
USES_THEM = """
    import asyncio, os
    import anyio, ext, hypothesis, hypothesis.strategies, pytest

    WRONG, TRIES = int(os.environ["WRONG"]), []

    @pytest.fixture
    def anyio_backend(): return "asyncio"

    @pytest.mark.anyio
    async def test_anyio():
        await anyio.sleep(0)
        assert not WRONG

    @pytest.mark.asyncio
    async def test_asyncio():
        await asyncio.sleep(0)
        assert not WRONG

    @hypothesis.settings(max_examples=3, phases=["generate"])
    @hypothesis.given(hypothesis.strategies.booleans())
    def test_hypothesis(value): assert not WRONG

    def test_benchmark(benchmark): assert benchmark(abs, -1) != WRONG
    def test_django(settings): assert settings.STAGE != WRONG
    def test_env(): assert os.environ["STAGE"] == "test" * (1 - WRONG)
    def test_metadata(metadata): assert len(metadata) * (1 - WRONG)
    def test_mock(mocker): assert mocker.patch("os.nice", return_value=1)() != WRONG
    def test_xdist(worker_id): assert worker_id * (1 - WRONG)
    def test_snapshot(snapshot): assert 1 + WRONG == snapshot

    @pytest.mark.flaky(reruns=2)
    def test_rerun():
        TRIES.append(1)
        assert len(TRIES) > 1 + 9 * WRONG
"""
SNAPSHOT = "# serializer version: 1\n# name: {}\n  1\n# ---\n"
OTHER_FILE = "def test_other(snapshot): assert 1 == snapshot"


@pytest.fixture(scope="module")
def project(trap):
    return trap(
        {
            "pytest.ini": SETTINGS,
            "site_settings.py": "STAGE = 1",
            "tests/test_it.py": USES_THEM,
            "tests/test_other.py": OTHER_FILE,
            "tests/__snapshots__/test_it.ambr": SNAPSHOT.format("test_snapshot"),
        }
    )


def plain_pytest(project, options, variables):
    """Its status and outcomes, on the run's own interpreter and packages."""
    junit = project.folder / "junit.xml"
    command = ("python", "-m", "pytest", f"--junitxml={junit}", "-p", "no:cacheprovider", *options)
    done = project.toolkit("run", *WITH_ALL, "--", *command, env=variables)
    cases = ElementTree.parse(junit).iter("testcase")
    return done.code, {one.get("name"): "failed" if len(one) else "passed" for one in cases}


@pytest.mark.parametrize(
    ("wrong", "unused_snapshot", "options"),
    [
        (0, False, ()),
        (1, False, ()),
        (0, True, ()),
        pytest.param(0, False, ("-n", "2"), marks=pytest.mark.slow),
        pytest.param(1, False, ("-n", "2"), marks=pytest.mark.slow),
    ],
)
def test_the_verdict_and_each_outcome_are_pytests(project, wrong, unused_snapshot, options):
    snapshots = SNAPSHOT.format("test_other") + unused_snapshot * "# name: test_gone\n  1\n# ---\n"
    project.lay({"tests/__snapshots__/test_other.ambr": snapshots})
    variables = {"WRONG": str(wrong)}
    status, outcomes = plain_pytest(project, options, variables)
    assert status == (wrong or unused_snapshot)
    run = project.test(*WITH_ALL, "--jobs", 2, "--", *options, env=variables, expect=status)
    assert run.outcomes == outcomes | ({"(session)": "failed"} if unused_snapshot else {})


LEAK_CHECK = """
    import pytest

    leaks = []

    @pytest.fixture
    def resource(): return leaks

    def pytest_sessionfinish(session):
        if leaks:
            session.exitstatus = 1
"""


@pytest.mark.parametrize(("body", "code"), [("resource.append(1)", 1), ("pass", 0)])
def test_another_packages_plugin_judges_what_the_tests_did(trap, tmp_path, body, code):
    (tmp_path / "leak_check.py").write_text(textwrap.dedent(LEAK_CHECK))
    tests = f"import ext\ndef test_a(): pass\ndef test_b(resource): {body}\n"
    options = ("--env", f"PYTHONPATH={tmp_path}", "--jobs", 2, "--", "-p", "leak_check")
    run = trap({"tests/test_it.py": tests}).test(*options, expect=code)
    assert ("(session)" in run.tests, "fresh" in run.notes) == (bool(code), False)
