"""The measurements behind `claims.py`."""
