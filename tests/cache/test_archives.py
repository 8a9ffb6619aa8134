import os
import zipfile

import pytest

from ci_toolkit.cache import archives
from ci_toolkit.errors import SourceError
from tests.repositories import write_files, write_tar


@pytest.mark.parametrize(
    ("files", "links"),
    [
        ({"../escaped": "x"}, {}),
        ({"a/../../escaped": "x"}, {}),
        ({"{outside}/escaped": "x"}, {}),
        ({}, {"link": "../.."}),
        ({}, {"link": "{outside}"}),
        ({"link/escaped": "x"}, {"link": ".."}),
        ({}, {"a/up": "..", "further": "a/up/.."}),
        ({}, {"up": "..", "up/escaped": "x"}),
    ],
)
def test_nothing_lands_outside_the_folder(tmp_path, files, links):
    files = {name.format(outside=tmp_path): text for name, text in files.items()}
    links = {name: target.format(outside=tmp_path) for name, target in links.items()}
    archive = write_tar(tmp_path / "a.tar.gz", files, links)
    with pytest.raises(SourceError, match="was not unpacked"):
        archives.unpack(archive, tmp_path / "out", "The archive")
    assert not os.path.lexists(tmp_path / "escaped")


def test_a_zip_is_held_to_the_same_rule(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped", "x")
    with pytest.raises(SourceError, match="outside its folder"):
        archives.unpack(tmp_path / "a.zip", tmp_path / "out", "The archive")


def test_a_cut_off_archive_is_refused(tmp_path):
    archive = write_tar(tmp_path / "a.tar.gz", {"a": os.urandom(50_000).hex()})
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(SourceError, match="damaged"):
        archives.unpack(archive, tmp_path / "out", "The archive")


def test_the_limit_on_size_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(SourceError, match="exceeds the limit"):
        archives.unpack(write_tar(tmp_path / "a.tgz", {"a": "x" * 11}), tmp_path / "out", "It")
    assert not (tmp_path / "out/a").exists()


def test_packing_keeps_content_links_and_the_executable_bit(tmp_path):
    tree = write_files(tmp_path / "tree", {"bin/tool": "run", "données/é.txt": "text"})
    (tree / "bin/tool").chmod(0o755)
    (tree / "bin/alias").symlink_to("tool")
    archives.pack(tree, tmp_path / "packed")
    archives.unpack(tmp_path / "packed", tmp_path / "out", "It")
    assert os.readlink(tmp_path / "out/bin/alias") == "tool"
    assert os.access(tmp_path / "out/bin/tool", os.X_OK)
    assert (tmp_path / "out/données/é.txt").read_text() == "text"
