"""Decides what a target needs, and the key of each step, before anything is built."""
