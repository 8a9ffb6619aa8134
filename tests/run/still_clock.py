"""The toolkit's command with a clock that stands still, so that no outcome depends on the machine.

Each byte in the file that CLOCK names is one second. Tests move the clock by adding to that file.
"""

import asyncio
import os
import runpy
import time

# The event loop keeps real time, and with it the runner's polling.
real = time.monotonic
asyncio.BaseEventLoop.time = lambda loop: real()
time.monotonic = lambda: 1.0 + os.stat(os.environ["CLOCK"]).st_size
runpy.run_module("ci_toolkit", run_name="__main__")
