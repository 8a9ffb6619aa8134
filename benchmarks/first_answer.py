"""Times `scripts/example` on a fresh checkout with empty caches, against another release's.

    python benchmarks/first_answer.py [--keep FOLDER] COMMIT

This release fetches its own toolchain, and takes CPython from a public cache on this machine. The
other release has the machine's clang, and is not charged for installing it. Run nothing else
meanwhile.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).parent.parent
MANAGED = "--toolchain=managed"


def time_example(commit: str, work: Path, variables: dict[str, str], *options: str) -> float:
    checkout = work / "checkout"
    subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, checkout], check=True)
    subprocess.run(["git", "checkout", "-q", commit], cwd=checkout, check=True)
    empty = {"CI_TOOLKIT_CACHE_DIR": str(work / "cache"), "XDG_CACHE_HOME": str(work / "others")}
    started = time.monotonic()
    command = [checkout / "scripts/example", *options]
    subprocess.run(command, env=os.environ | empty | variables, check=True, stdout=sys.stderr)
    return time.monotonic() - started


def serve_public_cache(work: Path) -> Path:
    """Gives the file that names it."""
    files, described = work / "files", work / "public.json"
    build = [sys.executable, "-m", "ci_toolkit", "build-tsan", "cpython", MANAGED]
    subprocess.run([*build, f"--remote-cache={files}", "--push"], check=True)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=files)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    describe = [sys.executable, ROOT / "scripts/describe-public-cache", files, address]
    described.write_bytes(subprocess.check_output(describe))
    return described


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is kept")
    parser.add_argument("commit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.keep or Path(scratch)).resolve()
        public = {"CI_TOOLKIT_PUBLIC_CACHE": str(serve_public_cache(work))}
        head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        ours = time_example(head, work / "ours", public, MANAGED)
        other = time_example(arguments.commit, work / "other", {})
    print(f"{ours:.0f} s, against {other:.0f} s: a ratio of {ours / other:.2f}")


if __name__ == "__main__":
    main()
