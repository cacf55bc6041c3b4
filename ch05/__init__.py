"""Companion code for chapter 5, "Learning to predict"."""

from ch05.show.start import prepare_script

prepare_script(__path__)
