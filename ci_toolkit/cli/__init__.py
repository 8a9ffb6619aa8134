"""The commands and their output: the only code that prints or exits."""
