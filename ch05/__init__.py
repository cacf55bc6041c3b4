"""Companion code for chapter 5, "Learning to predict"."""

import time

IMPORTED_AT = time.time()  # a file that is saved after this may not be the code that runs
