"""Around the loop: when to measure, the book's dropout, saving and resuming."""

from ch05.storage.folders import load_model

__all__ = ["load_model"]
