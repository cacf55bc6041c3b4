"""Many runs, of which only the figures are kept: what `compare.py` and the extras stand on."""
