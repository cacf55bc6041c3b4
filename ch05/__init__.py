"""Companion code for chapter 5, "Learning to predict"."""

import os
import time

IMPORTED_AT = time.time()  # a file that is saved after this may not be the code that runs

# Between operations torch's threads spin, which makes it many times as slow beside a busy program.
# OpenMP reads these only as torch loads: the first on Linux, the second on macOS and Windows.
os.environ.setdefault("GOMP_SPINCOUNT", "1500")
os.environ.setdefault("KMP_BLOCKTIME", "0")
