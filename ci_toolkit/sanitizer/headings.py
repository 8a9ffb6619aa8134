"""The lines with which a runtime starts or ends a report, gives up, or counts suppressions."""

import re

_TOOL = r"(?P<tool>(?:Thread|(?:HW)?Address|Leak|Memory|UndefinedBehavior)Sanitizer)"

HEADING = re.compile(rf"(?P<level>WARNING|ERROR|SUMMARY):\s+{_TOOL}:\s*(?P<rest>.*)")
FATAL = re.compile(
    rf"(?:FATAL: |ERROR: )?(?<!WARNING: ){_TOOL}(?::? CHECK failed|: ?(?:failed to |can't |"
    r"unsupported |starting new threads after|nested bug|unexpected memory|internal |"
    r"out of memory|allocator is out of memory|Thread limit|hard rss limit)| failed to |"
    r" \w{1,40}\(\) failed| has encountered a fatal error)|FATAL: \w{1,30}Sanitizer"
    r"|ASan runtime does not come first"
)
MATCHED = re.compile(r"ThreadSanitizer: Matched (\d{1,18}) suppressions")
UNDEFINED = re.compile(r"(?::\d{1,9}|\+0x[0-9a-f]{1,16}\)|<unknown>): runtime error: ")
REPORT_START = re.compile(rf"(?:WARNING|ERROR): {_TOOL}: |{UNDEFINED.pattern}")

# Far quicker than the patterns above, since it starts with plain text.
_AFTER_TOOL = re.compile(r"Sanitizer(?::| CHECK| failed| has enc| \w{1,40}\(\))")


def may_hold_heading(text: str) -> bool:
    return "Sanitizer" in text or "runtime error: " in text or "ASan runtime" in text


def is_heading(line: str) -> bool:
    """A CI job called "Sanitizers" puts that word before every line, so it is not enough."""
    if "Sanitizer" in line and (_AFTER_TOOL.search(line) or "FATAL: " in line):
        return any(pattern.search(line) for pattern in (HEADING, FATAL, MATCHED))
    if "runtime error: " in line:
        return UNDEFINED.search(line) is not None
    return "ASan runtime does not come first" in line
