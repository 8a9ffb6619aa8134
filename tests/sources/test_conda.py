"""The real client, on a tiny channel that a server on loopback mirrors."""

import hashlib
import json
import tarfile

import pytest

from ci_toolkit.cache.store import Store
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.sources import conda_settings
from ci_toolkit.sources.conda import CondaForge
from ci_toolkit.sources.lock import Pins
from tests.repositories import write_files
from tests.servers import free_port, nginx


def write_channel(folder, packages):
    """`packages` gives what each name depends on. Each has one file, which names its prefix."""
    listed = {}
    (folder / "noarch").mkdir(parents=True)
    for name, depends in packages.items():
        index = {"name": name, "version": "1.0", "build": "0", "build_number": 0}
        index |= {"depends": depends, "subdir": "noarch"}
        content = {
            f"{name}.txt": "/built/here",
            "info/index.json": json.dumps(index),
            "info/files": f"{name}.txt\n",
            "info/has_prefix": f"/built/here text {name}.txt\n",
        }
        source, file = write_files(folder / name, content), folder / f"noarch/{name}-1.0-0.tar.bz2"
        with tarfile.open(file, "w:bz2") as archive:
            for path in content:
                archive.add(source / path, path)
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        listed[file.name] = index | {"sha256": digest, "size": file.stat().st_size}
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": listed}))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("CONDARC", "MAMBARC", "CONDA_CHANNEL_ALIAS", "CONDA_SSL_VERIFY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def mirror(home):
    write_channel(home / "server/files/conda-forge", {"tool": ["base"], "base": []})
    with nginx(home / "server", rules="") as address:
        (home / ".condarc").write_text(f"channel_alias: {address}\n")
        yield address


def forge_for(store, lock=None):
    pins = Pins(store, lock_file=lock, refresh=False)
    return CondaForge(store, pins, 1), pins


@pytest.mark.e2e
def test_a_lock_names_no_server_and_installs_what_was_solved(mirror, tmp_path):
    lock, folder = tmp_path / "lock.json", tmp_path / "installed"
    with Store(tmp_path / "cache") as store:
        forge, pins = forge_for(store, lock)
        solved = forge.resolve("tool", ["tool"])
        pins.save()
        assert forge.resolve("a newer tool", ["tool >=2"]) == ()
    assert [(one.name, one.version) for one in solved] == [("base", "1.0"), ("tool", "1.0")]
    assert "://" not in lock.read_text()

    (tmp_path / "server/files/conda-forge/noarch/repodata.json").unlink()
    with Store(tmp_path / "another cache") as store:
        forge, _ = forge_for(store, lock)
        forge.install("tool", forge.resolve("tool", ["tool"]), folder, "/its/place", step="tool")
        assert list(store.partial.iterdir()) == []
    assert [path.read_text() for path in folder.glob("*.txt")] == ["/its/place"] * 2


@pytest.mark.e2e
def test_a_package_with_other_content_than_was_pinned_is_refused(mirror, tmp_path):
    channel = tmp_path / "server/files/conda-forge/noarch"
    with Store(tmp_path / "cache") as store:
        forge, _ = forge_for(store)
        solved = forge.resolve("base", ["base"])
        (channel / "tool-1.0-0.tar.bz2").replace(channel / "base-1.0-0.tar.bz2")
        with pytest.raises(SourceError, match="Could not fetch base"):
            forge.install("base", solved, tmp_path / "installed", "/its/place", step="tool")
    assert not list(tmp_path.glob("installed/*.txt"))


def test_a_mirror_that_is_down_is_named_without_its_secrets(tmp_path, monkeypatch):
    server = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://me:hunter2@{server}/t/tk-sesame")
    with Store(tmp_path / "cache") as store, pytest.raises(SourceError) as raised:
        forge_for(store)[0].resolve("tool", ["tool"])
    assert server in raised.value.detail
    assert "hunter2" not in raised.value.detail and "sesame" not in raised.value.detail


@pytest.mark.e2e
@pytest.mark.parametrize("place", ["../other/noarch/", "http://mirror.invalid/"])
def test_a_lock_cannot_lead_out_of_the_channel(place, mirror, tmp_path):
    lock = tmp_path / "lock.json"
    with Store(tmp_path / "cache") as store:
        forge, pins = forge_for(store, lock)
        forge.resolve("base", ["base"])
        pins.save()
        lock.write_text(lock.read_text().replace("noarch/", place))
        with pytest.raises(InputError, match="the pin of base is damaged"):
            forge_for(store, lock)[0].resolve("base", ["base"])


@pytest.mark.parametrize(
    ("settings", "channel"),
    [
        ("", "conda-forge"),
        ("# nothing\nchannels: [defaults]\ncustom_channels:\n", "conda-forge"),
        ("channel_alias: https://a.example/conda/", "https://a.example/conda/conda-forge"),
        ("\ufeffchannel_alias: 'https://a.example'\r\n", "https://a.example/conda-forge"),
        (
            "channel_alias: https://a.example\ncustom_channels: {conda-forge: https://b.example}",
            "https://b.example/conda-forge",
        ),
        ("mirrored_channels:\n  conda-forge:\n  - https://c.example/cf", "https://c.example/cf"),
    ],
)
def test_the_mirror_is_condas(settings, channel, home):
    (home / ".condarc").write_text(settings)
    assert conda_settings.channel() == channel


def test_the_proxy_and_the_certificates_are_condas(home):
    settings = "ssl_verify: ~/ours.pem\nproxy_servers: {https: 'http://proxy.example:3128'}"
    write_files(home, {".condarc": settings, "ours.pem": ""})
    assert conda_settings.network_settings() == {
        "HTTPS_PROXY": "http://proxy.example:3128",
        "SSL_CERT_FILE": str(home / "ours.pem"),
    }


def test_broken_settings_are_named_and_not_quoted(home):
    (home / ".condarc").write_text("channel_alias: [https://me:hunter2@a.example")
    with pytest.raises(SourceError, match=r"\.condarc are not valid YAML\.$"):
        conda_settings.channel()
