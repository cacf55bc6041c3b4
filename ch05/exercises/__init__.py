"""Exercises. README.md says how to do them."""
