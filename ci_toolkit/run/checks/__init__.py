"""Proves that a run could see a race, and names what it could not see."""
