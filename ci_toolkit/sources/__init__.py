"""Pins and fetches sources and requirements."""
