"""Recipes: their schema, their files, and the one that a plain project implies."""
