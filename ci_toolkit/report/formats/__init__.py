"""The ways to show a report. Each is drawn from the one model in document.py."""
