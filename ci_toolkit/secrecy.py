"""Which variables hold a secret, by their names and by their values."""

import functools
import os
import re
from typing import Any

# With a user and a password, that may hold `/` and `@`. A port and a path are no password.
URL_CREDENTIALS = re.compile(
    r"://(?P<secret>(?:[^/\s@:\[]{0,256}:(?!\d{1,5}/)[^\s@]{1,1024}@)?[^/\s]{0,1024}(?=@)"
    r"|[^/\s@:\[]{0,256}:(?!\d{1,5}/)[^\s@]{1,1024}(?=@))"
)
# In a URL's query, and in connection strings such as `Server=db;Password=x` or `password='x y'`.
KEYED_SECRET = re.compile(
    r"(?:[?&][\w-]{0,40}(?:token|secret|password|passwd|pwd|key|signature|sig|credential|auth)="
    r"|(?<![\w(.-])(?:password|passwd|pwd(?!=/)|(?:account|sharedaccess)key|client_?secret)=)"
    r"(?P<secret>\{[^}\n]{1,1024}\}|'[^'\n]{1,1024}'|\"[^\"\n]{1,1024}\"|[^\s&;'\"]{1,4096})",
    re.IGNORECASE,
)

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|PRIVATE)_?KEY)"
    r"\d*(?:_|$)",
    re.IGNORECASE,
)
# These words also name switches and paths, as in FIRST_PASS=1 and SSH_AUTH_SOCK.
_DOUBTFUL_NAME = re.compile(
    r"(?:(?:^|_)(?:KEY|PAT|PW|AUTH|AUTHORIZATION|CREDS|DSN|COOKIE|WEBHOOK|JWT|(?:SSH|PG|DB)?PASS)"
    r"|(?:_|DB)PWD|CONN(?:ECTION)?_?STR(?:ING)?)\d*(?:_|$)",
    re.IGNORECASE,
)
_SWITCH = re.compile(r"\d{0,3}|true|false|yes|no|on|off", re.IGNORECASE)
# Every listed format has such a stretch. Most machines have none, and need not load the list.
_MAY_BE_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:[A-Za-z0-9]{20}|(?=[A-Za-z]*\d)[A-Za-z0-9]{12})"
    r"|\bgl\w+-|PRIVATE KEY|hooks\.slack"
)
_UNLISTED_TOKEN = re.compile(r"\b(?:github_pat_|hf_|npm_|[rs]k_test_|sk-ant-|Bearer )[\w.-]{20}")


@functools.cache
def _detectors() -> list[Any]:
    from detect_secrets.plugins.base import RegexBasedDetector
    from detect_secrets.settings import default_settings, get_plugins

    with default_settings():
        by_format = [one for one in get_plugins() if isinstance(one, RegexBasedDetector)]
    # An address is no secret, and URLs are judged above.
    return [one for one in by_format if not one.secret_type.startswith(("Public IP", "Basic Auth"))]


def is_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def has_secret_name(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name):
        return True
    return bool(_DOUBTFUL_NAME.search(name)) and not (_SWITCH.fullmatch(value) or is_path(value))


def is_token(value: str) -> bool:
    """Whether it has the format of some service's key. The list takes a while to load."""
    if not _MAY_BE_TOKEN.search(value):
        return False
    found = (any(detector.analyze_string(value)) for detector in _detectors())
    return bool(_UNLISTED_TOKEN.search(value)) or any(found)


def secret_parts(value: str) -> list[str]:
    """The credentials inside a URL or a connection string."""
    parts = [found["secret"].strip("{}'\"") for found in KEYED_SECRET.finditer(value)]
    for found in URL_CREDENTIALS.finditer(value):
        user, colon, password = found["secret"].partition(":")
        if colon:
            # In a value of its own, a password may well reach to the last `@`.
            longest = value[found.start("secret") :].split()[0].rpartition("@")[0]
            parts += [password, longest.partition(":")[2]]
        elif len(user) >= 16:  # a token, and not `git`
            parts.append(user)
    return list(filter(None, parts))


def is_secret(name: str, value: str) -> bool:
    return has_secret_name(name, value) or bool(secret_parts(value)) or is_token(value)
