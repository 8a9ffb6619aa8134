import base64
import email.utils
import random
import re
import shutil
import socket
import time
from pathlib import Path

import pytest

from ci_toolkit.cache import remote, transfer
from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.store import Store, Wanted
from ci_toolkit.cache.transfer import Transfer, TransferError
from ci_toolkit.progress import Progress
from ci_toolkit.sources.index import find_sdist
from tests import servers

WANTED = Wanted("demo", "recipe", {"version": "1"})


@pytest.fixture(autouse=True)
def no_pause_between_attempts(monkeypatch):
    monkeypatch.setattr("ci_toolkit.cache.transfer.FIRST_PAUSE_SECONDS", 0)


class Warnings(Progress):
    def __init__(self):
        self.seen = []

    def warn(self, text):
        self.seen.append(text)


def fill(folder):
    (folder / "file").write_bytes(random.Random(0).randbytes(200_000))


def obtain(root, address, push=False, **more):
    warnings = Warnings()
    with Store(root, warnings) as store:
        store.remote = remote.Remote(
            str(address), push=push, scratch=store.partial, progress=warnings, attempts=2, **more
        )
        entry, status = store.obtain(WANTED, fill)
        assert entry.damage(thorough=True) is None
    return status, "\n".join(warnings.seen)


@pytest.fixture(params=["folder", pytest.param("nginx", marks=pytest.mark.e2e)])
def shared(request, tmp_path, monkeypatch):
    """A remote cache's address, and the folder behind it."""
    monkeypatch.setenv("CI_TOOLKIT_CACHE_TOKEN", servers.TOKEN)
    files = tmp_path / "server/files"
    files.mkdir(parents=True)
    if request.param == "folder":
        yield files, files
    else:
        with servers.nginx(files.parent) as address:
            yield address, files


@pytest.mark.e2e
@pytest.mark.parametrize("altered", ["", "*.json", "*.tar.zst", "unlisted"])
def test_only_what_has_a_known_digest_is_taken_from_a_stranger(tmp_path, altered):
    files, other = tmp_path / "server/files", tmp_path / "other"
    files.mkdir(parents=True), other.mkdir()
    obtain(tmp_path / "first", files, push=True)
    digests = {} if altered == "unlisted" else {f.name: file_digest(f) for f in files.iterdir()}
    obtain(tmp_path / "second", other, push=True)  # a whole entry, with another time in it
    for file in files.glob(altered) if "*" in altered else ():
        file.write_bytes(next(other.glob(altered)).read_bytes())
    shutil.copytree(other, files, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.json"))
    with servers.nginx(files.parent, rules="") as address:
        status, warnings = obtain(tmp_path / "user", address, digests=digests)
    assert status == ("built" if altered else "downloaded")
    assert bool(warnings) == ("*" in altered)


def test_it_is_read_only_without_push(tmp_path, shared):
    address, files = shared
    assert obtain(tmp_path / "a", address) == ("built", "")
    assert list(files.iterdir()) == []
    assert obtain(tmp_path / "a", address, push=True) == ("cached", "")
    assert obtain(tmp_path / "b", address) == ("downloaded", "")


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("*.tar.zst", lambda data: data[: len(data) // 2]),
        ("*.tar.zst", lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:]),
        ("*.tar.zst", lambda data: data + b"more"),
        ("*.json", lambda data: b"<html>Sign in</html>"),
        ("*.json", lambda data: b'{"sha256": "../../x", "size": 1}'),
    ],
)
def test_damage_costs_a_warning_and_a_push_repairs_it(tmp_path, shared, pattern, harm):
    address, files = shared
    obtain(tmp_path / "a", address, push=True)
    (file,) = files.glob(pattern)
    file.write_bytes(harm(file.read_bytes()))
    status, warnings = obtain(tmp_path / "b", address, push=True)
    assert status == "built"
    assert "is unusable" in warnings
    assert obtain(tmp_path / "c", address) == ("downloaded", "")


@pytest.mark.e2e
def test_a_wrong_token_is_named_and_not_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("CI_TOOLKIT_CACHE_TOKEN", "the-wrong-token")
    with servers.nginx(tmp_path / "server") as address:
        status, warnings = obtain(tmp_path / "a", address, push=True)
    assert status == "built"
    assert "HTTP 401" in warnings
    assert "CI_TOOLKIT_CACHE_TOKEN" in warnings
    assert "the-wrong-token" not in warnings


@pytest.mark.e2e
def test_a_trickle_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setenv("CI_TOOLKIT_CACHE_TOKEN", servers.TOKEN)
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 2)
    with servers.nginx(tmp_path / "server", "limit_rate 4k;") as address:
        obtain(tmp_path / "a", address, push=True)
        status, warnings = obtain(tmp_path / "b", address)
    assert status == "built"
    assert "slower than" in warnings


@pytest.mark.parametrize("listening", [False, True], ids=["down", "silent"])
def test_a_server_that_does_not_answer_costs_one_warning(tmp_path, monkeypatch, listening):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 0.1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        address = f"http://user:password@127.0.0.1:{server.getsockname()[1]}"
        status, warnings = obtain(tmp_path, address, push=True)
    assert status == "built"
    assert warnings.count("cannot be read") == 1
    assert "password" not in warnings


def test_passing_faults_are_retried_a_bounded_number_of_times(tmp_path):
    answers = [(503, b"", 0), (200, b"cut", 5), (200, b"whole", 5)]
    with servers.scripted(answers) as (address, _):
        Transfer(attempts=3).get(address, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"whole"
    with servers.scripted(answers) as (address, unasked), pytest.raises(TransferError):
        Transfer(attempts=2).get(address, tmp_path / "file")
    assert len(unasked) == 1


@pytest.mark.e2e
def test_the_manuals_nginx_sample_lets_only_one_token_write(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cache.md").read_text()
    sample = re.search(r"```nginx\n(.*?)```", page, re.S)[1].replace("/srv", "files")
    files = tmp_path / "server/files/tsan"
    files.mkdir(parents=True)
    with servers.nginx(tmp_path / "server", rules=sample) as address:

        def push_with(token, cache):
            monkeypatch.setenv("CI_TOOLKIT_CACHE_TOKEN", token)
            return obtain(tmp_path / cache, f"{address}/tsan", push=True)

        assert "(HTTP 403). Check that CI_TOOLKIT_CACHE_TOKEN" in push_with("READ-TOKEN", "a")[1]
        assert list(files.iterdir()) == []
        assert push_with("PUSH-TOKEN", "b") == ("built", "")
        assert push_with("READ-TOKEN", "c") == ("downloaded", "")
        assert "HTTP 401" in push_with("", "d")[1]


@pytest.mark.e2e
def test_403_for_a_missing_file_is_a_miss(tmp_path):
    (tmp_path / "server/files").mkdir(parents=True)
    obtain(tmp_path / "a", tmp_path / "server/files", push=True)
    like_s3 = "location / { try_files $uri =403; }"
    warnings = Warnings()
    server = servers.nginx(tmp_path / "server", rules=like_s3)
    with server as address, Store(tmp_path / "b", warnings) as store:
        store.remote = remote.Remote(address, push=False, scratch=store.partial, progress=warnings)
        statuses = [store.obtain(one, fill)[1] for one in (Wanted("new", "recipe", {}), WANTED)]
    assert (statuses, warnings.seen) == (["built", "downloaded"], [])


def test_a_server_that_refuses_our_names_is_told_apart_from_a_wrong_token(tmp_path):
    with servers.scripted([(400, b"", 0)]) as (address, _):
        assert "must take any file name" in obtain(tmp_path, address)[1]


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.mark.e2e
@pytest.mark.parametrize("path", ["header", "moved"])
@pytest.mark.parametrize(
    ("user", "token", "sent"),
    [("", "t", "Bearer t"), ("me:p%40@", "t", basic("me:p@")), ("", "", basic("net:rc"))],
)
def test_netrc_replaces_no_other_credentials(tmp_path, monkeypatch, path, user, token, sent):
    (tmp_path / "netrc").write_text("default login net password rc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    rules = "location /header { return 200 $http_authorization; } rewrite /moved /header redirect;"
    with servers.nginx(tmp_path / "server", rules=rules) as address:
        Transfer(token=token).get(f"{address}/{path}".replace("//", f"//{user}"), tmp_path / "got")
    assert (tmp_path / "got").read_text() == sent


@pytest.mark.e2e
def test_the_token_follows_no_redirect_to_another_server(tmp_path):
    with (
        servers.nginx(tmp_path / "server", rules="return 200 [$http_authorization];") as other,
        servers.scripted([(302, b"", 0, ("Location", other))]) as (address, _),
    ):
        Transfer(token="t").get(address, tmp_path / "got")
    assert (tmp_path / "got").read_text() == "[]"


@pytest.fixture
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr(transfer, "_pause", asked.append)
    return asked


def test_retry_after_is_obeyed_in_both_its_forms(tmp_path, pauses):
    headers = ["7", email.utils.formatdate(time.time() + 100, usegmt=True), "soon", "-1"]
    answers = [(429, b"", 0, ("Retry-After", header)) for header in headers]
    with servers.scripted([*answers, (200, b"whole", 5)]) as (address, _):
        Transfer(attempts=5).get(address, tmp_path / "file")
    assert pauses == [7, pytest.approx(60, abs=40), 0, 0]


@pytest.mark.parametrize("seconds", ["121", "9" * 400])
def test_a_long_retry_after_is_not_waited_for(tmp_path, pauses, seconds):
    with servers.scripted([(503, b"", 0, ("Retry-After", seconds))]) as (address, _):
        status, warnings = obtain(tmp_path, address)
    assert (status, pauses) == ("built", [])
    assert "a wait of over 120 s" in warnings


def test_the_package_index_is_waited_for_too(monkeypatch, pauses):
    page = b'<a href="demo-1.0.tar.gz">demo-1.0.tar.gz</a>'
    answers = [(429, b"", 0, ("Retry-After", "7")), (200, page, len(page))]
    with servers.scripted(answers) as (address, _):
        monkeypatch.setenv("UV_DEFAULT_INDEX", address)
        assert find_sdist("demo", None, attempts=2).version == "1.0"
    assert pauses == [7]
