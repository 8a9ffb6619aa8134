"""`junit.xml`, in which a finding is a failure of its tests."""

from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

from ci_toolkit.report.document import Document, TestResult
from ci_toolkit.report.formats.entries import Entry, entries
from ci_toolkit.report.formats.headline import headline
from ci_toolkit.report.formats.plaintext import describe_bug
from ci_toolkit.report.phrases import visible
from ci_toolkit.wording import listed

_OWN_SUITE = "ci-toolkit"
_BUGS_DESCRIBED = 5  # in one test's failure
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(document: Document) -> str:
    new = {
        finding.id: entry
        for entry in entries(document, ["new"])
        for finding in entry.findings
        if finding.status == "new"
    }
    suites = [_suite(document, document.name or "logs", [_case(t, new) for t in document.tests])]
    if extra := list(_cases_without_tests(document, new)):
        suites.append(_suite(document, _OWN_SUITE, extra))
    root = Element("testsuites", name=_OWN_SUITE)
    root.extend(suites)
    for total in ("tests", *_COUNTED):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in suites)))
    root.set("time", suites[0].attrib["time"])
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(document: Document, name: str, cases: list[Element]) -> Element:
    suite = Element("testsuite", name=visible(name), tests=str(len(cases)))
    for total, tag in _COUNTED.items():
        suite.set(total, str(sum(case.find(tag) is not None for case in cases)))
    suite.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
    properties = SubElement(suite, "properties")
    for key, value in (
        ("verdict", document.verdict),
        ("summary", headline(document)),
        ("environment", document.environment.key),
        ("prebuilt", ", ".join(document.prebuilt)),
        ("uninstrumented", ", ".join(document.environment.uninstrumented)),
        *(("note", note) for note in document.notes),
    ):
        if value:
            SubElement(properties, "property", name=key, value=visible(value))
    suite.extend(cases)
    return suite


def _case(test: TestResult, new: Mapping[str, Entry]) -> Element:
    case = _element(*_class_and_name(test.id), test.seconds)
    bugs = _bugs_of(test.findings, new)
    text = "\n\n".join(filter(None, [*map(describe_bug, bugs[:_BUGS_DESCRIBED]), test.detail]))
    if bugs or test.outcome == "failed":
        titles = listed([entry.title_with_kind for entry in bugs])
        message = titles if bugs and test.only_findings else test.message
        _add(case, "failure", "finding" if bugs else "failed", message, text)
    elif test.outcome in ("crashed", "timeout", "not-run"):
        _add(case, "error", test.outcome, test.message or test.outcome, text)
    elif test.outcome != "passed":
        _add(case, "skipped", test.outcome, test.message, "")
    elif test.flaky:  # Maven's element, which most viewers know
        _add(case, "flakyFailure", "flaky", test.message, text)
    if test.output:
        SubElement(case, "system-out").text = visible(test.output)
    return case


def _bugs_of(findings: Iterable[str], new: Mapping[str, Entry]) -> list[Entry]:
    """Each with only those of its findings."""
    wanted = dict.fromkeys(finding for finding in findings if finding in new)
    bugs = {new[finding].bug.id: new[finding] for finding in wanted}.values()
    return [Entry(one.bug, tuple(f for f in one.findings if f.id in wanted)) for one in bugs]


def _class_and_name(test: str) -> tuple[str, str]:
    """As pytest's own JUnit output has them, so that a test keeps its history in a viewer."""
    path, bracket, parameters = test.partition("[")
    *parents, name = path.split("::")
    if parents:
        parents[0] = parents[0].removesuffix(".py").replace("/", ".")
    return ".".join(parents), name + bracket + parameters


def _cases_without_tests(document: Document, new: Mapping[str, Entry]) -> Iterator[Element]:
    """So that a viewer is never green when the verdict is not."""
    for entry in _bugs_of((one.id for one in document.findings if not one.tests), new):
        case = _element(f"{_OWN_SUITE}.findings", f"{entry.bug.title} ({entry.bug.id})", 0)
        _add(case, "failure", "finding", entry.title_with_kind, describe_bug(entry))
        yield case
    if document.problems:
        case = _element(_OWN_SUITE, "the run is complete", 0)
        text = "\n".join([*document.problems, *document.problem_details.values()])
        _add(case, "error", "incomplete", document.problems[0], text)
        yield case


def _element(class_name: str, name: str, seconds: float) -> Element:
    case = Element(
        "testcase", classname=visible(class_name), name=visible(name), time=f"{seconds:.3f}"
    )
    case.tail = "\n"
    return case


def _add(case: Element, tag: str, kind: str, message: str, text: str) -> None:
    SubElement(case, tag, type=kind, message=visible(message)).text = visible(text)
