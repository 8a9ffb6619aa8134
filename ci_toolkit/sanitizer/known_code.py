"""Reads known_code.toml."""

import re
from functools import cache

from ci_toolkit.textfile import read_data

KNOWN_CODE = read_data(__file__, "known_code.toml")


@cache
def known(section: str, key: str) -> re.Pattern[str]:
    return re.compile("|".join(KNOWN_CODE[section][key]))
