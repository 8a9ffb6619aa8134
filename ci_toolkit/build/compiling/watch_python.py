"""Installed for a build that has no compiler for `watch_files.c`, and writes the same records.

It sees what the build's Python processes open, list and look for. Of other programs, it sees only
the files on their command lines.
"""

import os
import shutil
import sys
from typing import Any

LOG_VARIABLE = "CI_TOOLKIT_TOUCHED"


def _watch(log: str) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    noted: set[bytes] = set()
    stat = os.stat

    def note(how: bytes, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            name = os.fsencode(path)
            record = how + (name if os.path.isabs(name) else os.path.join(os.getcwdb(), name))
            if record not in noted:
                noted.add(record)
                os.write(descriptor, record + b"\0")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            is_new, is_read = flags & (os.O_TRUNC | os.O_EXCL), not flags & os.O_WRONLY
            note(b"w" if is_new else b"r" if is_read else b"a", path)
        elif event in ("os.listdir", "os.scandir"):
            note(b"l", arguments[0])
        elif event == "os.mkdir":
            note(b"w", arguments[0])
        elif event == "os.rename":
            note(b"w", arguments[1])
        elif event == "subprocess.Popen":
            program, words = arguments[:2]
            for path in (shutil.which(program), *filter(os.path.isfile, words[1:])):
                note(b"r", path)

    def noting_stat(path: Any, **options: Any) -> os.stat_result:
        note(b"p", path)
        return stat(path, **options)

    # Python raises no audit event for it.
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        functions.add(noting_stat)
    os.stat = noting_stat
    sys.addaudithook(audit)


# The host imports this module too, for its constant.
if __name__ == "_ci_toolkit_watch" and LOG_VARIABLE in os.environ:
    _watch(os.environ[LOG_VARIABLE])
