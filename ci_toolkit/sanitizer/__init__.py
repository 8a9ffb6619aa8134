"""The sanitizer's options, logs and suppressions."""
