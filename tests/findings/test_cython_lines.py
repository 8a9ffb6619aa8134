"""Races in Cython are reported in the source that people wrote, under the names that they gave."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from ci_toolkit.conventions import BUILD_FOLDER
from ci_toolkit.findings.baseline import Baseline
from ci_toolkit.findings.source_lines import collect_source_lines
from ci_toolkit.report.document import read_document
from ci_toolkit.report.formats.annotations import annotations
from ci_toolkit.report.formats.overview import finding_title
from ci_toolkit.report.merge import build_report
from ci_toolkit.sanitizer.parser import parse_text
from tests.conftest import PROJECTS, Toolkit
from tests.findings.test_identity import SHOP, race

pytestmark = pytest.mark.e2e

PROJECT = PROJECTS / "cython"
# Each racing line ends in a comment with its function's name.
RACES = {
    found[1]: (file.relative_to(PROJECT).as_posix(), number)
    for file in PROJECT.rglob("*.p[xy][xdi]")
    for number, line in enumerate(file.read_text().splitlines(), start=1)
    if (found := re.search(r"# (shop\.\S+)$", line))
}


def places(document):
    return {p.name: (p.path, p.line) for finding in document.findings for p in finding.locations}


@pytest.fixture(scope="module")
def ran(shared_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cython")
    toolkit = Toolkit(shared_cache, shutil.copytree(PROJECT, folder / "shop"))
    return toolkit, toolkit("test", "--jobs=1", "--out=../out", expect=1).stdout, folder / "out"


def test_every_sort_of_function_has_its_name_and_line_from_the_run_folder_alone(ran):
    document = build_report([ran[2]])
    assert places(document) == RACES
    for finding in document.findings:
        (place,) = finding.locations
        assert finding_title(finding) == f"data race in {place.name}"
        assert finding.functions[0].startswith("__pyx_")
        assert place.generated.startswith("shop/src/shop/till.c:")
        assert finding.stacks[0].source[0].lines[place.line].endswith(place.name)


def test_ordered_turns_are_clean(ran):
    ran[0]("test", "--jobs=1", "--env=SHOP_ORDERED=1", expect=0)


def test_every_output_points_at_the_pyx(ran):
    toolkit, _, out = ran
    (bug,) = (one.id for one in read_document(out).bugs if "sales" in one.title)
    printed = toolkit("show", out, bug, expect=0).stdout
    file, line = RACES["shop.till.do_sale"]
    for text in (printed, *((out / name).read_text() for name in ("report.html", "summary.md"))):
        assert re.search(rf"shop\.till\.do_sale(</b> <span>|  ){file}:{line}\b", text)
    assert "global 'shop.till.sales'" in printed
    pointed = {
        tuple(re.findall(r"file=(.*?),line=(\d+)", one)) for one in annotations(read_document(out))
    }
    assert ((file, str(line)),) in pointed
    results = json.loads((out / "report.sarif").read_text())["runs"][0]["results"]
    physical = (result["locations"][0]["physicalLocation"] for result in results)
    lines = {(one["artifactLocation"]["uri"], one["region"]["startLine"]) for one in physical}
    assert lines == set(RACES.values())


@pytest.mark.parametrize("from_before", [False, True])
def test_a_baseline_matches_whether_it_names_the_pyx_or_the_c(ran, from_before):
    report = json.loads((ran[2] / "report.json").read_text())
    for place in (place for finding in report["findings"] for place in finding["locations"]):
        if from_before:
            place["file"] = place.pop("generated").partition(":")[0]
    assert build_report([ran[2]], baseline=Baseline.model_validate(report)).verdict == "clean"


@pytest.mark.slow
def test_meson_generates_its_c_elsewhere(toolkit, copy_project):
    project = copy_project("cython")
    settings = (project / "pyproject.toml").read_text().replace("setuptools.build_meta", "mesonpy")
    (project / "pyproject.toml").write_text(settings.replace("setuptools", "meson-python"))
    toolkit("test", "--out=../out", cwd=project, expect=1)
    assert places(read_document(project.parent / "out")) == RACES


SOURCE = "cdef long n\ndef bump():\n    global n\n    n += 1  # caf\u00e9 /* */\n"


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "ext.pyx").write_text(SOURCE, encoding="utf-8")
    subprocess.run([sys.executable, "-m", "cython", "ext.pyx"], cwd=folder, check=True)
    return (folder / "ext.c").read_text()


@pytest.mark.parametrize(
    ("c_file", "sources", "symbol", "expected"),
    [
        ("lib/ext.c", {"lib/ext.pyx": SOURCE}, "bump", "/p/lib/ext.pyx"),
        ("lib/ext.c", {"lib/ext.pyx": SOURCE.replace("\n", "\r\n")}, "bump", "/p/lib/ext.pyx"),
        (f"{BUILD_FOLDER}/e.c", {"a/ext.pyx": "", "b/ext.pyx": SOURCE}, "bump", "/p/b/ext.pyx"),
        ("ext.c", {}, "bump", "ext.pyx"),
        ("ext.c", {"ext.pyx": SOURCE}, "from_another_build", None),
    ],
)
def test_the_quoted_file_is_found(generated, tmp_path, c_file, sources, symbol, expected):
    for name, text in {c_file: generated, **sources}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    line = generated[: generated.index("(__pyx_v_3ext_n + 1)")].count("\n") + 1
    reports = parse_text(race(f"__pyx_pf_3ext_{symbol} /p/{c_file}:{line} {SHOP}")).reports
    source = collect_source_lines(reports, {"/p": tmp_path})
    written = [(one.file, one.line) for lines in source.written.values() for one in lines.values()]
    assert written == ([(expected, 4)] if expected else [])
    assert not expected or source.files[expected][4].startswith("    n += 1")
