import contextlib
import signal

import psutil
import pytest

from tests import servers
from tests.executors.components import eventually
from tests.executors.zoo_shards import read_report, start_held

pytestmark = pytest.mark.e2e


def only_shard(run):
    def is_shard(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE and "ci_toolkit" in child.cmdline()
        return False

    def shards():
        return list(filter(is_shard, psutil.Process(run.process.pid).children()))

    eventually(lambda: len(shards()) == 1, "the other shard to exit")
    return shards()[0]


def test_a_killed_shard_is_run_again_and_all_merge(toolkit, copy_project):
    run = start_held(toolkit, copy_project("zoo"), "--jobs=2")
    only_shard(run).kill()
    assert run.finish() == 1
    assert run.output.count("lost: stopped by SIGKILL; attempt 2 follows") == 1
    report = read_report(run.out)
    assert (report["problems"], len(report["findings"]), len(report["tests"])) == ([], 6, 9)
    assert toolkit("report", run.out, "--json", expect=1).json["tests"] == report["tests"]


def test_ctrl_c_reports_what_ran_and_leaves_no_process(toolkit, copy_project):
    run = start_held(toolkit, copy_project("zoo"), "--jobs=2")
    family = only_shard(run).children(recursive=True)
    run.process.send_signal(signal.SIGINT)
    assert run.finish() == 130
    report = read_report(run.out)
    assert report["verdict"] == "incomplete"
    assert report["findings"]
    assert psutil.wait_procs(family, timeout=30)[1] == []


def test_a_failed_build_is_reported_and_starts_no_shard(toolkit, copy_project):
    zoo = copy_project("zoo")
    (zoo / "zoo.c").write_text("#error broken on purpose\n")
    result = toolkit("test", "--shards=2", "--out=../out", cwd=zoo, expect=3)
    assert "broken on purpose" in result.output
    assert "[1/2]" not in result.output
    assert read_report(zoo.parent / "out")["verdict"] == "incomplete"


@pytest.mark.parametrize("split", [[], ["--shards=2"]], ids=["whole", "in-shards"])
def test_max_attempts_covers_downloads(toolkit, split):
    with servers.scripted([(503, b"", 0)] * 3) as (address, pending):
        source = f"{{url: '{address}/a.tar.gz', sha256: '{'0' * 64}'}}"
        (toolkit.cwd / "ci-toolkit.yaml").write_text(f"name: far\nversion: '1'\nsource: {source}\n")
        assert "503" in toolkit("test", "--max-attempts=1", *split, expect=3).output
    assert len(pending) == 2
