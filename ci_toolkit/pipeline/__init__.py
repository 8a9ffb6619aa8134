"""The flow from recipe to report, one module per stretch of it."""
