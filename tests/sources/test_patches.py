import pytest

from ci_toolkit.errors import InputError, SourceError
from ci_toolkit.sources.patches import Patch
from tests.repositories import write_files

FORMS = {
    f"fix-in-{name}.patch": f"--- a/{name}.h\n+++ b/{name}.h\n@@ -1 +1 @@\n-old\n+new\n"
    for name in ("first", "second")
}


@pytest.fixture
def patch(tmp_path):
    return Patch(write_files(tmp_path, FORMS), "fix-in-*.patch", "recipe.yaml:3")


@pytest.mark.parametrize(("holder", "other"), [("first", "second"), ("second", "first")])
def test_the_form_that_fits_is_applied_and_the_others_leave_nothing(patch, tmp_path, holder, other):
    tree = write_files(tmp_path / "tree", {f"{holder}.h": "old\n", f"{other}.h": "else\n"})
    patch.apply(tree, "patch")
    assert {file.stem: file.read_text() for file in tree.iterdir()} == {
        holder: "new\n",
        other: "else\n",
    }


def test_a_tree_that_no_form_fits_is_refused(patch, tmp_path):
    with pytest.raises(SourceError, match="does not apply"):
        patch.apply(write_files(tmp_path / "tree", {"first.h": "else\n"}), "patch")


def test_every_form_is_part_of_the_key(patch, tmp_path):
    before = patch.digest()
    (tmp_path / "fix-in-second.patch").write_text("")
    assert patch.digest() != before
    with pytest.raises(InputError, match=r"recipe\.yaml:3: there is no patch"):
        Patch(tmp_path, "other-*.patch", "recipe.yaml:3").digest()
