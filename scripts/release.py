"""For maintainers: record the present code as the book's, so that it counts as unedited.

python scripts/release.py

Do this only when `python -m ch05 --check` passes afterwards, on a run trained afresh.
"""

import json

from ch05.show.cli import script
from ch05.show.flags import Flags
from ch05.training.edits import RELEASED, snapshot

if __name__ == "__main__":
    with script() as report:
        Flags(__doc__).parse_args()
        RELEASED.write_text(json.dumps(snapshot(), indent=1) + "\n", encoding="ascii", newline="\n")
        report.say(f"Wrote {RELEASED}")
