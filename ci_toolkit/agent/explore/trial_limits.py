"""What one trial may use. The host imports this module too."""

import zlib

# What Python's frames give as the file of a trial's lines, and of a whole reproducer.
TRIAL_FILE, REPRODUCER_FILE = "<explored>", "<reproducer>"
BUSY_SECONDS = 3.0  # of CPU time, for one call
BLOCKED_SECONDS = 1.0
LONGEST_SECONDS = 60.0
SLOW_SECONDS = 0.05  # of CPU time; a call that takes longer is no partner of others
MOST_GROWTH = 1024 * 1024 * 1024
LARGEST_FILE = 32 * 1024 * 1024
OVERLAPPING_CALLS = 200  # by each thread


def name_in_frames(line: str) -> str:
    """What Python's frames give as the function of a trial's line."""
    return f"{zlib.crc32(line.encode(errors='replace')):08x}"
