"""For maintainers: record the present code as the book's, so that it counts as unedited.

python scripts/release.py

Do this only when `python -m ch05 --check` passes afterwards, on a run trained afresh.
"""

import argparse
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ch05.storage.code import DECIDING, RELEASED, bare, digest, read_sources

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    sources = read_sources()
    with ZipFile(RELEASED, "w") as archive:
        deciding = {name: bare(text) for name, text in sources.items() if name.startswith(DECIDING)}
        archive.comment = digest(deciding).encode()
        for name, text in sources.items():
            archive.writestr(ZipInfo(name), text, ZIP_DEFLATED)  # with no date, so it repeats
    print(f"Wrote {RELEASED}")
