import pytest

from ci_toolkit.executors.host_settings import names_loopback, trusted_certificates
from ci_toolkit.sources import conda_settings


def pem(kind, body):
    return f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"


def test_a_private_authority_is_passed_on_without_a_key_beside_it(tmp_path, monkeypatch):
    (tmp_path / "ca.pem").write_text(
        pem("PRIVATE KEY", "c2VjcmV0") + pem("CERTIFICATE", "b3Vycw==")
    )
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "gone.pem"))
    bundle = trusted_certificates()
    assert b"b3Vycw==" in bundle
    assert b"c2VjcmV0" not in bundle
    assert bundle.count(b"BEGIN CERTIFICATE") > 50, "the public authorities stay"


def test_condas_mirror_and_proxy_are_passed_on_and_nothing_else(tmp_path, monkeypatch):
    own, passed = tmp_path / "own", tmp_path / "passed"
    own.write_text(
        "channel_alias: http://localhost:81/$PART\nproxy_servers: {https: p}\ntoken: t0k"
    )
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    monkeypatch.setattr(conda_settings, "_FILES", ["$CONDARC"])
    monkeypatch.setenv("PART", "conda")
    monkeypatch.setenv("CONDARC", str(own))
    passed.write_text(text := conda_settings.for_another_machine())
    monkeypatch.setenv("CONDARC", str(passed))
    assert conda_settings.channel() == "http://localhost:81/conda/conda-forge"
    assert conda_settings.network_settings()["HTTPS_PROXY"] == "p"
    assert names_loopback(text) and "t0k" not in text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://user:password@localhost:3128", True),
        ("--remote-cache=http://127.0.0.1:8080/cache", True),
        ('Acquire::http::Proxy "http://[::1]:3142";', True),
        ("http://proxy.example:3128", False),
        ("localhost,127.0.0.1", False),  # no_proxy
        ("http://[broken", False),
    ],
)
def test_addresses_that_only_the_hosts_network_reaches(text, expected):
    assert names_loopback(text) is expected
