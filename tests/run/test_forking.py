"""Ways in which a worker that is forked from the collection could hang or go blind."""

import pytest

pytestmark = pytest.mark.e2e

FRESH = "Workers are fresh processes"


@pytest.fixture(scope="module")
def symbolized(zoo):
    project = zoo("symbolized-parent")
    run = project.test("--jobs", 2, "--", f"--basetemp={project.scratch}/base")
    assert run.code == 1, run.output
    assert FRESH not in run.notes
    return run


def test_forks_that_report_at_once_get_their_own_names(symbolized):
    assert symbolized.functions("test_left") == {"clear_left"}
    assert symbolized.functions("test_right") == {"clear_right"}


def test_an_address_that_raced_in_the_parent_is_still_watched(symbolized):
    assert symbolized.functions("test_at_the_parents_address") == {"set_noise", "get_noise"}


def test_the_parents_hits_count_once(symbolized, zoo):
    alone = zoo("symbolized-parent").test("--", "-k", "nothing")
    assert symbolized.hits["race:known_noise"] == alone.hits["race:known_noise"] > 0
    assert symbolized.report["hits_complete"]


def test_forks_keep_their_output_apart(symbolized):
    assert symbolized.tests["test_left"]["output"] == "printed on the left\n"
    assert symbolized.tests["test_right"]["output"] == "printed on the right\n"


def test_no_fork_wipes_the_temporary_folder_of_another(symbolized):
    assert len(list(symbolized.scratch.glob("base/*/test_*0/mine"))) == 2


def test_a_race_at_import_belongs_to_collection_and_hides_nothing(zoo):
    run = zoo("race-at-import").test("--jobs", 1)
    assert run.code == 1, run.output
    assert run.outcomes == {"test_innocent": "passed", "test_reaches_it_too": "failed"}
    assert run.finding("bump")["tests"] == ["tests/test_import.py::test_reaches_it_too"]
    assert run.finding("clear_left")["tests"] == []
    assert run.finding("clear_left")["phases"] == ["collection"]
    assert FRESH in run.notes
    assert "race at import" in run.notes


def test_a_thread_from_an_import_means_fresh_workers(zoo):
    run = zoo("thread-at-import").test("--jobs", 1, "--", "tests/test_import.py::test_race")
    assert run.code == 1, run.output
    assert run.functions("test_race") == {"bump"}
    assert "left a thread running" in run.notes


def test_a_thread_that_has_ended_unjoined_does_not_prevent_forks(zoo):
    source = (
        "import threading, time, zoo\n"
        "kept = threading.Timer(0, int)\nkept.start()\n"
        "while kept in threading.enumerate(): time.sleep(0.01)\n"
        "def test_it(): pass\n"
    )
    run = zoo(files={"tests/test_it.py": source}).test()
    assert run.code == 0, run.output
    assert FRESH not in run.notes


def test_a_socket_from_an_import_means_fresh_workers(zoo):
    source = "import socket, zoo\npair = socket.socketpair()\ndef test_it(): pass\n"
    run = zoo(files={"tests/test_it.py": source}).test()
    assert run.code == 0, run.output
    assert "left a socket open" in run.notes
    assert "No test ran a second thread" in run.notes
