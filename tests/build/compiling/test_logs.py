import pytest

from ci_toolkit.build.compiling.logs import StepLog, telling_end
from ci_toolkit.errors import BuildError
from ci_toolkit.progress import Progress


def test_the_first_error_is_shown_however_much_follows_it():
    lines = [*["before"] * 50, "a.c:1: error: first", *["after"] * 500, "make: stopped"]
    shown = telling_end(lines).split("\n")
    assert (shown[0], shown[-1], len(shown) < 30) == (lines[50], lines[-1], True)


def test_a_failed_command_is_named_with_its_output_and_without_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2-hunter2")
    log = StepLog("demo", tmp_path / "demo.log", Progress(), (), hint="Try this.")
    with pytest.raises(BuildError, match="demo failed: make exited with 4") as caught:
        log.run(
            ["sh", "-c", "echo sent hunter2-hunter2; exit 4"], env={}, cwd=tmp_path, doing="make"
        )
    assert caught.value.detail.startswith("sent ")
    assert caught.value.hint == f"Try this.\nThe whole log: {log.path}"
    assert "hunter2" not in caught.value.detail + log.path.read_text()
