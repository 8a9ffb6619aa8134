"""One module for each kind of suite."""
