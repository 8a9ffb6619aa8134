"""How this machine's conda or mamba reaches conda-forge. py-rattler reads only pixi's settings."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from ci_toolkit.errors import SourceError
from ci_toolkit.recipe.project.metadata import optional_text, table
from ci_toolkit.sources.index import pip_setting

CHANNEL = "conda-forge"
# A later one wins.
_FILES = (
    *("/etc/conda/.condarc", "/etc/conda/condarc", "~/.config/conda/.condarc"),
    *("~/.config/conda/condarc", "~/.conda/.condarc", "~/.conda/condarc", "~/.condarc"),
    *("~/.mambarc", "$CONDARC", "$MAMBARC"),
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def _settings() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in _FILES:
        file = Path(os.path.expanduser(os.path.expandvars(name)))
        try:
            settings |= table(yaml.safe_load(optional_text(file)))
        except yaml.YAMLError:  # its message would quote the file, which may hold a password
            raise SourceError(f"conda's settings in {file} are not valid YAML.") from None
    for key in ("channel_alias", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}"):
            settings[key] = value
    return settings


def channel() -> str:
    """A mirror's address, or else the bare name, which leaves the library its default."""
    settings = _settings()
    mirrors = table(settings, "mirrored_channels").get(CHANNEL)
    if mirrors and isinstance(mirrors, list):
        return os.path.expandvars(str(mirrors[0]))
    server = table(settings, "custom_channels").get(CHANNEL) or settings.get("channel_alias")
    return f"{os.path.expandvars(str(server)).rstrip('/')}/{CHANNEL}" if server else CHANNEL


def _proxies(settings: dict[str, Any]) -> dict[str, str]:
    proxies = table(settings, "proxy_servers")
    schemes = filter(proxies.get, ("http", "https"))
    return {scheme: os.path.expandvars(str(proxies[scheme])) for scheme in schemes}


def for_another_machine() -> str:
    """A file of settings with the mirror and the proxies. A folder would mean nothing there."""
    mirrors = [one for one in [channel()] if one.startswith(("http:", "https:"))]
    settings = {"mirrored_channels": {CHANNEL: mirrors}, "proxy_servers": _proxies(_settings())}
    return json.dumps(settings)  # which is YAML too


def network_settings() -> dict[str, str]:
    """conda's proxies and the trusted certificates, as the variables that the library reads."""
    settings = _settings()
    variables = {f"{scheme.upper()}_PROXY": one for scheme, one in _proxies(settings).items()}
    named = (str(settings.get("ssl_verify", "")), *map(os.getenv, _CERTIFICATE_VARIABLES))
    bundles = (os.path.expanduser(path) for path in (*named, pip_setting("cert")) if path)
    if bundle := next(filter(os.path.isfile, bundles), None):
        variables["SSL_CERT_FILE"] = bundle
    return variables
