"""The modules behind the extras' scripts."""
