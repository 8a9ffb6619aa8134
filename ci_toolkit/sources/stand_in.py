"""Answers uv's questions about an interpreter as a free-threaded CPython would.

Run as `stand_in.py VERSION ARGUMENTS...`. It lets the host's Python answer, then changes the
version and the ABI. Paths stay the host's, so uv can still run a back end to read an sdist's
metadata. It imports nothing of the toolkit's.
"""

import contextlib
import io
import json
import sys


def main(version: str, arguments: list[str]) -> None:
    answer = io.StringIO()
    with contextlib.redirect_stdout(answer):
        exec(arguments[arguments.index("-c") + 1], {"__name__": "__main__"})
    facts = json.loads(answer.getvalue())
    facts["gil_disabled"] = True
    facts["debug_enabled"] = False
    facts["markers"] |= {
        "implementation_version": version,
        "python_full_version": version,
        "python_version": ".".join(version.split(".")[:2]),
    }
    json.dump(facts, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
