"""The store of built entries, on this machine and shared."""
