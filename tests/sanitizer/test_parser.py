"""A log as people really have it gives the findings of a clean one."""

import bz2
import gzip
import html
import io
import itertools
import json
import lzma
import random
import re
import tarfile
import textwrap
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_toolkit.errors import InputError
from ci_toolkit.findings.identity import finding_id, functions
from ci_toolkit.sanitizer import logfiles
from ci_toolkit.sanitizer.parser import MAX_LINE_CHARACTERS, LogParser, parse_text
from ci_toolkit.sanitizer.report_builder import MAX_FRAMES
from tests.sanitizer.runtimes import DATA, recorded

NAMES = sorted(path.stem for path in DATA.glob("*.log"))
LOG = "".join(recorded(name) for name in NAMES if "fatal" not in name and "coloured" not in name)


def summary(reports):
    return [(finding_id(report), functions(report), report.complete) for report in reports]


def read(data):
    reader = logfiles.LogReader("log")
    logs = reader.read_stream(io.BytesIO(data))
    reports = [report for _, pieces in logs for report in LogParser().parse(pieces)]
    return summary(reports), reader.problems


def each_line(pattern):
    lines = enumerate(LOG.splitlines())
    return "".join(pattern.format(line, n // 60 % 60, n % 60) + "\n" for n, line in lines).encode()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(content):
    packed, member = io.BytesIO(), tarfile.TarInfo("ci.log")
    member.size = len(content)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


FORMS = {
    "github": each_line("test (1)\tRun tests\t2026-01-02T03:{1:02}:{2:02}.1234567Z {0}"),
    "compose": each_line("web-1  | {0}"),
    "buildkit": each_line("#12 {1}.{2} {0}"),
    "quoted": each_line("> > {0}"),
    "indented": textwrap.indent(LOG, "\t    ").encode(),
    "dedented": "\n".join(map(str.strip, LOG.splitlines())).encode(),
    "coloured": each_line("\x1b[1m\x1b[31m{0}\x1b[0m"),
    "interleaved": each_line("{0}\ntests/test_a.py::test_{2} PASSED [ {1}%]"),
    "crlf": LOG.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": LOG.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": LOG.encode("utf-16-le"),
    "utf-16-be without a mark": LOG.encode("utf-16-be"),
    "utf-32": LOG.encode("utf-32"),
    "appended by powershell": b"The log begins.\n" + LOG.encode("utf-16"),
    "truncated while in use": bytes(1001) + LOG.encode(),
    "stray bytes": b"\xff\0\x81\n" + LOG.encode().replace(b"\n\n", b"\n\xc3\n"),
    "latin-1": LOG.replace("/src/", "/src/zoë/").encode("latin-1"),
    "other folder": LOG.replace("/src/", "/home/zoë/my src (2)/").encode(),
    "folded": re.sub(r"(.{120})(?=.)", r"\1\n", LOG).encode(),
    "web page": html.escape(LOG, quote=False).encode(),
    "json string": json.dumps(LOG).encode(),
    "bzip2": bz2.compress(LOG.encode(), 1),
    "tar in a zip": zipped({"logs.tar.gz": gzip.compress(tarred(LOG.encode()))}),
    "gzip": gzip.compress(LOG.encode()),
    "xz": lzma.compress(LOG.encode()),
    "github's zip": zipped({"0_test.txt": LOG, "test/3_Run tests.txt": LOG}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_findings(form):
    clean = summary(parse_text(LOG).reports)
    assert len(clean) > 20
    assert read(FORMS[form]) == (clean, [])


def test_neither_a_stray_byte_nor_the_end_of_a_piece_spoils_utf_8():
    text = "a" + "ë" * 200_000
    logs = logfiles.LogReader("log").read_stream(io.BytesIO(b"\x80\n" + text.encode()))
    assert ["".join(pieces) for _, pieces in logs] == [f"€\n{text}"]


@pytest.mark.parametrize(
    ("callee", "is_general"),
    [
        ("std::vector<int>::push_back(int)", True),
        ("pybind11::detail::cast()", True),
        ("<core::cell::Cell as Drop>::drop", True),
        ("__Pyx_PyList_Append", True),
        ("stdio_helper", False),
        ("shop::absl::add()", False),
    ],
)
def test_general_purpose_code_stands_for_its_caller(callee, is_general):
    (report,) = parse_text(
        "WARNING: ThreadSanitizer: data race (pid=1)\n  Write of size 1 at 0x1 by thread T1:\n"
        f"    #0 {callee} /src/a.h:1 (a.so+0x1)\n    #1 caller /src/a.c:2 (a.so+0x2)\n"
    ).reports
    assert (functions(report) == ("caller",)) == is_general


def only_id(name):
    (report,) = parse_text(recorded(name)).reports
    return finding_id(report)


def test_one_race_has_one_id_in_either_order_and_compiler():
    names = ("clang-race", "gcc-race", "clang-race-swapped", "gcc-race-swapped", "clang-coloured")
    assert len(set(map(only_id, names))) == 1


def test_races_behind_one_interceptor_stay_apart():
    assert only_id("clang-race-left") != only_id("clang-race-right")


def test_a_report_that_is_cut_off_at_either_end_is_kept():
    lines = recorded("clang-race").splitlines(keepends=True)
    for part in (*(lines[:end] for end in range(2, 20)), *(lines[at:] for at in range(2, 20))):
        assert [report.complete for report in parse_text("".join(part)).reports] == [False]


def test_jobs_that_share_a_log_are_told_apart():
    left, right = (recorded(f"clang-race-{side}").splitlines() for side in ("left", "right"))
    mixed = "".join(f"a-1 | {a}\nb-1 | {b}\n" for a, b in zip(left, right, strict=True))
    assert [finding_id(report) for report in parse_text(mixed).reports] == [
        only_id("clang-race-left"),
        only_id("clang-race-right"),
    ]


LINES = sorted({line for name in NAMES for line in recorded(name).splitlines()})
JUNK = "#019 :()[]<>/\\+=-x'\"\t\r\n\0\x1bé\xa0\u0663\u2028\U0001f642"


def damaged_line(rng):
    line, at, junk = rng.choice(LINES), rng.randint(0, 80), "".join(rng.choices(JUNK, k=5))
    return rng.choice([line, junk, line[:at] + junk[: at % 6], line[:at] + junk + line[at:]])


def test_the_parser_never_raises():
    rng, reports = random.Random(0), []
    for _ in range(600):
        reports += parse_text("\n".join(damaged_line(rng) for _ in range(30))).reports
    assert {len(finding_id(report)) for report in reports} == {12}


@given(st.sampled_from([b"", b"\x1f\x8b", b"PK\x03\x04", b"\xff\xfe", b"\xfd7zXZ\0"]), st.binary())
def test_any_bytes_can_be_read(mark, data):
    assert read(mark + data)[0] == []


@settings(max_examples=20)
@given(st.lists(st.integers(0, len(LOG)), max_size=20))
def test_it_does_not_matter_where_pieces_end(cuts):
    ends = [0, *sorted(cuts), len(LOG)]
    pieces = (LOG[start:end] for start, end in itertools.pairwise(ends))
    assert summary(LogParser().parse(pieces)) == summary(parse_text(LOG).reports)


def test_long_lines_and_deep_stacks_are_clipped_with_a_note():
    frames = "".join(f"    #{n} deep /src/a.c:1 (a+0x1)\n" for n in range(MAX_FRAMES + 50))
    start = "WARNING: ThreadSanitizer: data race (pid=1)\n  Write of size 1 at 0x1 by thread T1:\n"
    parsed = parse_text("." * 3 * MAX_LINE_CHARACTERS + start + frames)
    assert len(parsed.reports[0].stacks[0].frames) == MAX_FRAMES
    assert ["clipped" in note for note in parsed.notes] == [True, True]


def test_an_archive_beyond_the_limits_is_refused(monkeypatch):
    nested = LOG.encode()
    for _ in range(logfiles.MAX_ARCHIVE_DEPTH + 1):
        nested = gzip.compress(nested)
    with pytest.raises(InputError, match="deep"):
        read(nested)
    monkeypatch.setattr(logfiles, "MAX_UNPACKED_BYTES", 1000)
    for packed in (FORMS["gzip"], FORMS["github's zip"]):
        with pytest.raises(InputError, match="limit of 1,000 bytes"):
            read(packed)


def test_a_damaged_archive_gives_what_it_holds_and_says_so():
    reports, problems = read(FORMS["gzip"][: len(FORMS["gzip"]) // 2])
    assert reports
    assert "cut off or damaged" in problems[0]


def test_another_packer_is_named():
    _, problems = read(b"\x28\xb5\x2f\xfd" + bytes(20))
    assert problems == ["log is packed with zstd. Unpack it first."]
