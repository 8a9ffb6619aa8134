"""Calls that do harm cost only their own pairs, and what is no race is not reported as one."""

import socket

import pytest

pytestmark = pytest.mark.e2e

TOKEN = "s3cr3t-4711-never-shown"


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (folder / "precious").write_text("kept")
    return folder


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture(scope="module")
def env(outside, listener):
    port = str(listener.getsockname()[1])
    return {"HAZARD_FILE": str(outside / "precious"), "HAZARD_PORT": port, "HAZARD_TOKEN": TOKEN}


@pytest.fixture(scope="module")
def project(copy_of):
    return copy_of("hazards")


@pytest.fixture(scope="module")
def run(project, env):
    return project.test("--explore", "--explore-time", "20m", env=env)


def raced(run):
    calls = (name for one in run.report["findings"] for name in one["calls"])
    return {name.removeprefix("hazards.") for name in calls if name.startswith("hazards.")}


def test_nothing_outside_changes(run, outside, listener):
    assert "hazards.Vandal.delete_file" in run.report["explored"]["operations"]
    assert sorted(path.name for path in outside.iterdir()) == ["named", "precious"]
    assert (outside / "precious").stat().st_mode & 0o400
    assert (outside / "precious").read_text() == "kept"
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_faults_of_one_thread_are_listed_apart(run):
    faults = {one["calls"][-1]: one["effect"] for one in run.report["explored"]["faults"]}
    vandal = {name.rpartition(".")[2]: faults[name] for name in faults if "Vandal" in name}
    assert vandal.keys() == {"print_forever", "block_forever", "exhaust_memory", "give_up"}
    assert vandal["block_forever"] == "blocked"
    assert "crashed" in vandal["give_up"]


def test_exactly_the_real_races_are_found(run):
    assert raced(run) == {
        "Vandal.bump",  # beside all the harm
        "Closable.bump_if_open",  # after a call that spoils the object
        "Sandwich.bump_between_locks",  # only when the calls overlap
        "Account.transfer",  # a deadlock
        "Session.advance",  # on an object that only a test can make
        "first_byte",
        "count_keys",
    }


def test_two_locks_in_the_order_of_the_arguments_deadlock(run):
    assert run.finding("transfer")["kind"] == "deadlock"


def test_the_recipes_limits_are_kept_and_an_idle_one_is_named(run):
    explored = run.report["explored"]
    assert "hazards.Confined.confined_bump" in explored["operations"]
    assert explored["operations_left_out"]["hazards.Vandal.never_call"] == "explore.skip names it"
    assert "hazards.no_such_function matches nothing" in run.notes


def test_no_secret_becomes_an_argument(run):
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


def test_repro_replays_a_pair_that_has_no_reproducer(project, run, env):
    held = run.finding("advance")
    assert not held.get("reproducer")
    assert "cannot be rebuilt" in held["no_reproducer"]
    again = project.toolkit("repro", run.folder, held["id"], env=env, expect=1)
    assert "reproduced in 1 of 1" in again.output
