"""Models besides the chapter's: those that only count, and OpenAI's GPT-2."""
