import json
from pprint import pformat
from urllib.parse import quote

import pytest
from _pytest._io.saferepr import saferepr
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit import process
from ci_toolkit.cli.console import plain
from ci_toolkit.redaction import redact, secret_values, without_credentials
from ci_toolkit.secrecy import is_secret


def test_secrets_and_credentials_are_masked():
    secrets = secret_values({"NPM_TOKEN": "abcdef", "TOKENIZERS": "parallel", "MY_SECRET": "1"})
    text = "abcdef parallel 1 https://me:pw@host/a@b"
    assert redact(text, secrets) == "*** parallel 1 https://***@host/a@b"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, "hunter2", True) for name in ("PGPASSWORD", "MYSQL_PWD", "DB_PASS", "GH_PAT")),
        *((name, "hunter2", True) for name in ("STRIPE_KEY", "ssh_passphrase", "SSHPASS", "KEY_2")),
        ("DB", "host=db user=me password='a b'", True),
        ("DB", "Driver={x};Pwd={a;b}", True),
        ("DB", "postgres://me:a/b@c@db/shop", True),
        ("INDEX", "https://host/simple?access_token=abc", True),
        ("ID", "AKIA" + "QRSTUVWXYZ234567", True),
        ("ID", "glpat-" + "ab-cd_" * 4, True),
        ("ID", "-----BEGIN " + "PRIVATE KEY-----\nabc", True),
        ("ID", "sk_live_" + "a1b2c3d4" * 3, True),
        ("ID", "SG." + "a1" * 11 + "." + "b" * 43, True),
        ("HOSTS", "8.8.8.8 build0123456789", False),
        ("PWD", "/no/such/folder", False),
        ("OLDPWD", "/no/such/folder", False),
        ("PATH", "/usr/bin", False),
        ("FIRST_PASS", "1", False),
        ("SSH_AUTH_SOCK", "/", False),
        ("KEYBOARD", "swedish", False),
        ("GITHUB_SHA", "0123456789abcdef" * 2 + "01234567", False),
        ("REMOTE", "ssh://git@host/project", False),
        ("INDEX", "https://host:8443/project@v1", False),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(name, value, secret):
    assert is_secret(name, value) == secret


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("see https://me:a/b@host/x", "see https://***@host/x"),
        ("see https://me:a@b@host/x", "see https://***@host/x"),
        ("https://host/x?page=2&token=abc&y=1", "https://host/x?page=2&token=***&y=1"),
        ("Server=db;Password=abc;Port=1", "Server=db;Password=***;Port=1"),
        ("https://host:8443/project@v1 PWD=/home x.password=y f(password=z)", None),
    ],
)
def test_credentials_are_masked_by_their_shape(text, masked):
    assert redact(text, []) == (masked or text)


def test_an_address_loses_only_its_credentials():
    assert without_credentials("git+https://me:a/b@host/x@v1") == "git+https://host/x@v1"
    assert without_credentials("https://host:1/x@v1") == "https://host:1/x@v1"


# No other text of the test below has these letters.
SECRETS = st.lists(st.text("'\"\\\n é%/", max_size=2), min_size=1, max_size=40).map(
    lambda gaps: "QZQZQZ" + "".join(f"{gap}Q{number}ZQZQ" for number, gap in enumerate(gaps))
)
FORMS = st.sampled_from([str, repr, ascii, json.dumps, quote, str.encode, lambda x: repr(repr(x))])


@given(SECRETS, FORMS, st.integers(16, 300))
def test_no_spelling_of_a_secret_survives_shortening(secret, form, room):
    secrets = secret_values({"MY_TOKEN": secret})
    for text in (str(form(secret)), saferepr(secret, room), saferepr(secret.encode(), room)):
        masked = redact(f"before {text} after", secrets)
        assert masked.startswith("before ") and masked.endswith(" after")
        assert "QZQ" not in masked and "ZQZ" not in masked


@given(st.lists(st.text("'\"\\é", max_size=2), min_size=1, max_size=9), st.integers(20, 90))
def test_no_line_of_a_secret_survives_wrapping(gaps, width):
    secret = "\n".join(f"QZQ{number}{gap}ZQZ" for number, gap in enumerate(gaps))
    one_line = "QZQZ" * (3 + len(gaps) * 3)
    secrets = secret_values({"MY_TOKEN": secret, "MY_KEY": one_line})
    masked = redact(pformat({"key": [secret, one_line.encode()]}, width=width), secrets)
    assert "key" in masked and "QZQ" not in masked and "ZQZ" not in masked


def test_no_child_gets_the_cache_token(monkeypatch):
    monkeypatch.setenv("CI_TOOLKIT_CACHE_TOKEN", "abcdef")
    monkeypatch.setenv("OTHER", "passed")
    variables = process.capture(["env"]).stdout
    assert "OTHER=passed" in variables
    assert "abcdef" not in variables


def test_foreign_text_cannot_steer_a_terminal_or_a_runner():
    shown = plain("\x1b[31mred\x1b]0;title\x07\n  ::error::x\n##[group]y")
    assert shown == "red\\x1b]0;title\\x07\n  : :error::x\n## [group]y"
