"""Text as tokens: what a run learns from, and what a model writes."""

from ch05.text.corpus import Corpus, entropy_of_counts, evenly_spaced, plain_windows
from ch05.text.reading import NOVEL, corpus_or_sample, load_corpus
from ch05.text.samples import BOOK_SAMPLERS, NEW_TOKENS, Sampler, greedy_text
