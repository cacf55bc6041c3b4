"""Companion code for chapter 5, "Learning to predict"."""
