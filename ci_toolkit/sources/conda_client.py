"""Talks to conda-forge through py-rattler. `conda.py` runs this as a program.

    conda_client.py solve SCRATCH ANSWER SPEC...
    conda_client.py install SCRATCH PACKAGES FOLDER PREFIX

The library starts threads that cannot be stopped, and takes its certificates and proxies from the
environment, so it has a process of its own. What this prints is progress, or why it failed.
"""

import asyncio
import json
import os
import sys
from pathlib import Path, PurePosixPath

import rattler
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter
from rattler.package import BuildString

_SOLVING_SECONDS = 120


class _Reporter(InstallerReporter):
    def __init__(self, total: int) -> None:
        self._total = total
        self._received: dict[int, int] = {}
        self._told = 0

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        if (megabytes := sum(self._received.values()) // 10**6) > self._told:
            self._told = megabytes
            print(f"downloaded {megabytes} of {self._total // 10**6} MB", flush=True)


class _Forge:
    def __init__(self, scratch: str) -> None:
        self._scratch = Path(scratch)
        # These locations include the file that all of rattler's tools share.
        self._config = rattler.Config.load_from_default_locations("pixi")
        attempts = int(os.environ["CI_TOOLKIT_CONDA_ATTEMPTS"])
        self._client = rattler.Client.from_config(self._config, max_retries=attempts - 1)
        self._channel = rattler.Channel(os.environ["CI_TOOLKIT_CONDA_CHANNEL"])

    async def solve(self, answer: str, *specs: str) -> None:
        gateway = rattler.Gateway.from_config(self._config, self._scratch, self._client)
        machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        solving = rattler.solve([self._channel], specs, gateway, virtual_packages=machine)
        try:
            records = await asyncio.wait_for(solving, _SOLVING_SECONDS)
        except SolverError:
            records = []
        except TimeoutError:
            raise TimeoutError(f"no answer in {_SOLVING_SECONDS} s") from None
        packages = [
            {
                "file": f"{one.subdir}/{one.file_name}",
                "sha256": (one.sha256 or b"").hex(),
                "size": one.size or 0,
            }
            for one in records
        ]
        Path(answer).write_text(json.dumps(packages))

    def _record(self, file: str, sha256: str, size: int) -> rattler.RepoDataRecord:
        path, base = PurePosixPath(file), self._channel.base_url
        stem = path.name.removesuffix(".conda").removesuffix(".tar.bz2")
        name, version, build = stem.rsplit("-", 2)
        package = rattler.PackageRecord(
            name,
            version,
            BuildString(build),
            0,
            path.parent.name,
            sha256=bytes.fromhex(sha256),
            size=size,
        )
        return rattler.RepoDataRecord(package, path.name, base + file, base)

    async def install(self, listing: str, folder: str, prefix: str) -> None:
        packages = json.loads(Path(listing).read_bytes())
        # The library's class has a default for every method that is not overridden.
        reporter = _Reporter(sum(one["size"] for one in packages))  # type: ignore[abstract]
        await rattler.install(
            [self._record(**one) for one in packages],
            folder,
            self._scratch,
            execute_link_scripts=False,
            client=self._client,
            reporter=reporter,
            alternative_target_prefix=prefix,
        )


def main(action: str, scratch: str, *arguments: str) -> int:
    try:
        asyncio.run(getattr(_Forge(scratch), action)(*arguments))
    except Exception as error:  # the library's errors have no common class
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # the library's threads can crash an interpreter that finalizes
