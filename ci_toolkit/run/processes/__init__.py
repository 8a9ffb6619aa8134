"""The processes that run tests, as the host sees them: their start, messages and end."""
