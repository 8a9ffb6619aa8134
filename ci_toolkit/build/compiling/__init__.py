"""Carries the steps of a plan out, and records what each build did."""
