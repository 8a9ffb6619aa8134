"""Finds data races in Python packages with native code. All modules are internal."""

__version__ = "0.3.0"
