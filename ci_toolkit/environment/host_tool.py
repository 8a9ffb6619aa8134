"""Runs an environment's build tool on the host's Python, which is many times faster.

To the tool, and to all that it starts, Python is still the instrumented one.
"""

import os
import sys

if __name__ == "__main__":
    _, sys.executable, site_packages, sys.pycache_prefix, script, *command = sys.argv
    sys.argv = command
    sys.path += [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), site_packages]
    with open(script, "rb") as file:
        # Unlike runpy, this leaves argv[0], by which the tool starts itself again.
        exec(compile(file.read(), script, "exec"), {"__name__": "__main__"})
