"""Around the loop: the text, the schedule, the book's dropout, and runs on disk."""

from ch05.training.folders import load_model

__all__ = ["load_model"]
