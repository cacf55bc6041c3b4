"""Disk and network: texts, downloads, the tokenizer, and writing files safely."""
