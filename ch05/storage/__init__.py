"""Runs on disk, and the code that each belongs to. README.md has the rules."""
