"""Keeps secrets out of logs, reports and child processes."""

import os
import re
from collections.abc import Mapping

CACHE_TOKEN_VARIABLE = "CI_TOOLKIT_CACHE_TOKEN"

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:API|ACCESS|PRIVATE)_?KEY)(?:_|$)",
    re.IGNORECASE,
)
_URL_CREDENTIALS = re.compile(r"://[^/\s@]{1,1024}@")
# Masking a value such as "1" or "true" would garble the text and protect nothing.
_SHORTEST_SECRET = 6


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def without_credentials(url: str) -> str:
    return _URL_CREDENTIALS.sub("://", url)


def secret_values(variables: Mapping[str, str] = os.environ) -> list[str]:
    """The values to mask, longest first so that none survives in part."""
    values = {
        value
        for name, value in variables.items()
        if len(value) >= _SHORTEST_SECRET and is_secret_name(name)
    }
    return sorted(values, key=len, reverse=True)


def redact(text: str, secrets: list[str] | None = None) -> str:
    """Masks credentials in URLs and `secrets`, by default those of this process."""
    for secret in secret_values() if secrets is None else secrets:
        text = text.replace(secret, "***")
    return _URL_CREDENTIALS.sub("://***@", text)
