"""How this machine reaches the network, for a container that must reach it the same way."""

import contextlib
import ipaddress
import os
import re
import shutil
import ssl
import urllib.request
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import docker
import requests.utils

from ci_toolkit import process
from ci_toolkit.executors.engine import SESSION, explained
from ci_toolkit.sources import conda_settings
from ci_toolkit.sources.index import index_url, pip_setting

NETWORK_VARIABLE = "CI_TOOLKIT_DOCKER_NETWORK"

_CERTIFICATES = "certificates.pem"
_APT_SETTINGS = "apt.conf"
_CONDA_SETTINGS = "condarc"
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
)
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_APT_PROXY = re.compile(r"^Acquire::https?::Proxy(?:::\S+)? \".+\";$", re.MULTILINE | re.IGNORECASE)
_URL = re.compile(r"[a-z][a-z0-9+]*://[^\s\"]+")


@dataclass(frozen=True)
class HostSettings:
    variables: Mapping[str, str]
    files: Mapping[str, bytes]  # by their path below SESSION
    network: str | None


def host_settings(client: docker.DockerClient, addresses: Iterable[str] = ()) -> HostSettings:
    """`addresses` are further texts that may name a server which the container must reach."""
    variables = _proxies() | _indexes()
    apt_proxies, conda = _apt_proxies(), conda_settings.for_another_machine()
    network = _network(client, [*variables.values(), *apt_proxies, conda, *addresses])
    bundle = f"{SESSION}/{_CERTIFICATES}"
    variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, bundle)
    variables["APT_CONFIG"] = f"{SESSION}/{_APT_SETTINGS}"
    variables["CONDARC"] = f"{SESSION}/{_CONDA_SETTINGS}"
    apt_settings = "\n".join([f'Acquire::https::CAInfo "{bundle}";', *apt_proxies, ""])
    files = {_CERTIFICATES: trusted_certificates(), _APT_SETTINGS: apt_settings.encode()}
    return HostSettings(variables, files | {_CONDA_SETTINGS: conda.encode()}, network)


def trusted_certificates() -> bytes:
    """Every certificate that this machine trusts, and none of the keys that may lie beside them."""
    system = ssl.create_default_context().get_ca_certs(binary_form=True)
    bundles = [ssl.DER_cert_to_PEM_cert(certificate).encode() for certificate in system]
    named = [os.environ.get(name) for name in _CERTIFICATE_VARIABLES]
    for path in filter(None, [*named, pip_setting("cert"), requests.utils.DEFAULT_CA_BUNDLE_PATH]):
        with contextlib.suppress(OSError):  # a stale variable; the other bundles may do
            bundles.append(Path(path).read_bytes())
    found = (match for bundle in bundles for match in _PEM_CERTIFICATE.findall(bundle))
    return b"\n".join(dict.fromkeys(found)) + b"\n"


def _proxies() -> dict[str, str]:
    """From the environment, or from the system's settings on macOS and Windows."""
    variables = {}
    for scheme, address in urllib.request.getproxies().items():
        if scheme in ("http", "https", "all", "no"):
            variables[f"{scheme}_proxy"] = variables[f"{scheme.upper()}_PROXY"] = address
    return variables


def _indexes() -> dict[str, str]:
    def addresses(text: str) -> str:
        """A folder of this machine means nothing in the container."""
        return " ".join(word for word in text.split() if word.startswith(("http:", "https:")))

    variables = {
        "PIP_INDEX_URL": addresses(index_url()),
        "PIP_EXTRA_INDEX_URL": addresses(pip_setting("extra-index-url")),
        "PIP_FIND_LINKS": addresses(pip_setting("find-links")),
        "PIP_TRUSTED_HOST": pip_setting("trusted-host"),
        "PIP_DEFAULT_TIMEOUT": pip_setting("default-timeout"),
    }
    return {name: value for name, value in variables.items() if value}


def _apt_proxies() -> list[str]:
    if shutil.which("apt-config") is None:
        return []
    return _APT_PROXY.findall(process.capture(["apt-config", "dump"]).stdout)


def names_loopback(text: str) -> bool:
    for url in _URL.findall(text):
        with contextlib.suppress(ValueError):  # a name, or no address at all
            host = urlsplit(url).hostname or ""
            if host == "localhost" or ipaddress.ip_address(host).is_loopback:
                return True
    return False


def _network(client: docker.DockerClient, addresses: Iterable[str]) -> str | None:
    """The engine's default, unless only the host's own network reaches what is needed."""
    if chosen := os.environ.get(NETWORK_VARIABLE):
        return chosen
    with explained("list its networks"):
        has_bridge = any(network["Driver"] == "bridge" for network in client.api.networks())
    return None if has_bridge and not any(map(names_loopback, addresses)) else "host"
