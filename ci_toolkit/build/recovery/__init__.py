"""Finds out why a build failed, and what to try next."""
