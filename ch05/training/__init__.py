"""Around the loop: when to measure, the book's dropout, saving and resuming."""

from ch05.storage.folders import load_model
from ch05.training.autosave import Autosave
from ch05.training.dropout import BookDropout
from ch05.training.schedule import Schedule
from ch05.training.unused import zero_unused_rows
