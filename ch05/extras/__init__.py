"""Experiments that go past the chapter."""
