from ci_toolkit import process
from ci_toolkit.cli.console import plain
from ci_toolkit.redaction import redact, secret_values


def test_secrets_and_credentials_are_masked():
    secrets = secret_values({"NPM_TOKEN": "abcdef", "TOKENIZERS": "parallel", "MY_SECRET": "1"})
    text = "abcdef parallel 1 https://me:pw@host/a@b"
    assert redact(text, secrets) == "*** parallel 1 https://***@host/a@b"


def test_no_child_gets_the_cache_token(monkeypatch):
    monkeypatch.setenv("CI_TOOLKIT_CACHE_TOKEN", "abcdef")
    monkeypatch.setenv("OTHER", "passed")
    variables = process.capture(["env"]).stdout
    assert "OTHER=passed" in variables
    assert "abcdef" not in variables


def test_foreign_text_cannot_steer_a_terminal_or_a_runner():
    shown = plain("\x1b[31mred\x1b]0;title\x07\n  ::error::x\n##[group]y")
    assert shown == "red\\x1b]0;title\\x07\n  : :error::x\n## [group]y"
