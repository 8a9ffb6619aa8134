import itertools

import pytest

from ci_toolkit.cache.keys import file_digest
from ci_toolkit.cache.store import Store
from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.recipe.schema import Recipe
from ci_toolkit.sources import git as gits
from ci_toolkit.sources.lock import Lock, Pins
from ci_toolkit.sources.resolving import SourceResolver
from tests import servers
from tests.repositories import commit, git, write_files, write_tar


@pytest.fixture
def fetch(tmp_path):
    """Resolves and writes a source as one command would, and returns its folder."""
    numbers = itertools.count()

    def fetch(override=None, *, cache="cache", lock=None, refresh=False, **source):
        recipe = Recipe(name="demo", source=source).located(tmp_path)
        with Store(tmp_path / cache) as store:
            pins = Pins(store, lock_file=lock, refresh=refresh)
            resolver = SourceResolver(store, pins, attempts=1)
            folder = tmp_path / f"tree{next(numbers)}"
            resolver.resolve(recipe, "", override).write(folder)
            pins.save()
        return folder

    return fetch


@pytest.fixture
def archive(tmp_path):
    return write_tar(tmp_path / "demo.tar.gz", {"demo-1/a.c": "one\n"})


def test_the_first_address_with_the_right_bytes_is_used_and_then_none(fetch, archive):
    good = archive.read_bytes()
    answers = [(404, b"", 0), (200, b"wrong", 5), (200, good, len(good))]
    with servers.scripted(answers) as (address, _):
        source = {"url": [f"{address}/{n}" for n in range(3)], "sha256": file_digest(archive)}
        assert (fetch(**source) / "a.c").read_text() == "one\n"
    assert (fetch(**source) / "a.c").read_text() == "one\n"


def test_a_wrong_checksum_names_both_and_stores_nothing(fetch, archive, tmp_path):
    with pytest.raises(SourceError) as caught:
        fetch(url=archive.as_uri(), sha256="0" * 64)
    assert f"sha256 {file_digest(archive)}, not {'0' * 64}" in caught.value.detail
    assert Store(tmp_path / "cache").all_entries() == []


def test_an_archive_without_a_checksum_is_pinned_at_first_use(fetch, archive, tmp_path):
    first = archive.read_bytes()
    second = write_tar(tmp_path / "other.tar.gz", {"demo-1/a.c": "two\n"}).read_bytes()
    lock = tmp_path / "lock.json"
    with servers.scripted([(200, data, len(data)) for data in (first, second)]) as (address, _):
        fetch(address, lock=lock)
        with pytest.raises(SourceError, match="could not be fetched"):
            fetch(address, lock=lock, cache="elsewhere")


def test_patches_apply_or_say_that_they_do_not(fetch, archive, tmp_path):
    write_files(tmp_path, {"fix.patch": "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-one\n+two\n"})
    assert (fetch(str(archive), patches="fix.patch") / "a.c").read_text() == "two\n"
    with pytest.raises(SourceError, match=r"fix\.patch does not apply"):
        fetch(str(archive), patches=["fix.patch"] * 2)


def test_a_branch_stays_pinned_until_refresh(fetch, tmp_path):
    repository, lock = tmp_path / "repository", tmp_path / "lock.json"
    first = commit(write_files(repository, {"a.c": "one"}))
    branch = f"git+{repository.as_uri()}@main"

    def content(**options):
        return (fetch(branch, **options) / "a.c").read_text()

    assert content(lock=lock) == "one"
    (pin,) = Lock.parse(lock.read_text(), "").pins.values()
    assert (pin.subject, pin.value) == (branch, first)
    commit(repository, {"a.c": "two"})
    assert content() == "one"
    assert content(cache="empty", lock=lock) == "one"
    assert content(refresh=True) == "two"
    assert content() == "two"
    assert content(lock=lock) == "one"
    assert content(lock=lock, refresh=True) == "two"
    assert content(cache="empty", lock=lock) == "two"


def test_tags_short_commits_and_submodules(fetch, tmp_path):
    commit(write_files(tmp_path / "library", {"lib.c": "pinned"}))
    repository = tmp_path / "repository"
    commit(write_files(repository, {"a.c": "one"}))
    git(repository, "submodule", "add", "../library", "vendor")
    first = commit(repository)
    git(repository, "tag", "--annotate", "--message=One", "v1")
    commit(tmp_path / "library", {"lib.c": "newer"})
    commit(repository, {"a.c": "two"})
    for number, ref in enumerate(("v1", first, first[:8])):
        tree = fetch(git="repository", ref=ref, cache=f"cache{number}")
        assert [(tree / name).read_text() for name in ("a.c", "vendor/lib.c")] == ["one", "pinned"]
        assert list(tree.rglob(".git")) == []
    with pytest.raises(InputError, match="no branch or tag 'mian'"):
        fetch(git="repository", ref="mian")


@pytest.mark.parametrize(
    ("text", "url", "ref"),
    [
        ("git+https://host/a.git@release/1.x", "https://host/a.git", "release/1.x"),
        ("git+https://user:secret@host/a", "https://user:secret@host/a", "HEAD"),
        ("git+ssh://git@host/a@main", "ssh://git@host/a", "main"),
        ("git+git@host:a/b@main", "git@host:a/b", "main"),
        ("git+../a@main", "../a", "main"),
    ],
)
def test_git_addresses_split_at_the_ref(text, url, ref):
    assert gits.split_address(text) == (url, ref)


@pytest.mark.parametrize("content", ['{"name": "other"}', "[[package]]", '{"format": 2}'])
def test_a_file_that_is_no_lock_of_ours_is_never_overwritten(fetch, archive, tmp_path, content):
    lock = write_files(tmp_path, {"lock.json": content}) / "lock.json"
    with pytest.raises(InputError, match=r"lock\.json"):
        fetch(str(archive), lock=lock)
    assert lock.read_text() == content
