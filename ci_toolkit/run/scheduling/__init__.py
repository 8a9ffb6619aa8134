"""Decides which test runs where and when. Nothing here starts a process."""
