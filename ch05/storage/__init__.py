"""Runs on disk, and the code that each belongs to. README.md has the rules."""

from ch05.storage.code import Code, digest
from ch05.storage.folders import find_run
from ch05.storage.opening import open_run
from ch05.storage.probe import chapter, outputs, uncompiled
from ch05.storage.run import Run
