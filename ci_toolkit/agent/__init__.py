"""Runs inside the instrumented interpreter. Imports the standard library and pytest only."""
