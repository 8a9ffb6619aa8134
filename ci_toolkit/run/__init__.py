"""Selects, shards and schedules tests, and records what happens in a run folder."""
