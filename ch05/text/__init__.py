"""Text as tokens: what a run learns from, and what a model writes."""
