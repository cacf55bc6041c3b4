"""Flags in; tables, the scorecard and pictures out."""
