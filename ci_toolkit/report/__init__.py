"""Merges run folders or raw logs, decides the verdict and writes each output format."""
