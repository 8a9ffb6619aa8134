"""Moves the same command into containers or onto a cluster."""
