"""What `chapter.ipynb` calls. All but `probes.py` needs the optional `notebook` packages."""
