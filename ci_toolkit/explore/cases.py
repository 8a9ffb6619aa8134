"""The cases that exploring adds to a run: one for each type or module and each way of sharing."""

import re
from typing import NamedTuple, cast

from ci_toolkit.events import EXPLORED_PREFIX, Sharing

# Stored reports may name two operations behind it.
_ID = re.compile(rf"{EXPLORED_PREFIX}(.+)::(nothing|object|argument)(?:\[.+\])?")


class CaseName(NamedTuple):
    subject: str
    sharing: Sharing

    @classmethod
    def parse(cls, text: str) -> "CaseName | None":
        found = _ID.fullmatch(text)
        return cls(found[1], cast(Sharing, found[2])) if found else None

    def __str__(self) -> str:
        return f"{EXPLORED_PREFIX}{self.subject}::{self.sharing}"
