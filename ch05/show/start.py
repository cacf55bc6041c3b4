"""What a script needs before its other imports. Outside our scripts, this does nothing."""

import os
import signal
import sys
from collections.abc import MutableSequence
from pathlib import Path


def stop_at_once(*details: object) -> None:
    # An exception thrown into torch's import ends in pages of traceback, and nothing is open yet.
    print("\nStopped.", file=sys.stderr, flush=True)
    os._exit(130)


def prepare_script(package_path: MutableSequence[str]) -> None:
    script = Path(sys.argv[0] if sys.argv else "").resolve()
    homes = (folder / "ch05" for folder in script.parents[1:4])
    home = next((folder for folder in homes if (folder / "03_train.py").is_file()), None)
    in_checkout = (
        home
        and script.is_file()
        and (script.is_relative_to(home) or script.parent.name == "scripts")
    )
    if in_checkout and home != Path(package_path[0]).resolve():
        # Python found another copy of ch05. The reader means the one around the script.
        package_path[:] = [str(home)]
        del sys.modules["ch05.show"], sys.modules[__name__]
    is_ours = in_checkout and b"with script()" in script.read_bytes()
    is_ours = is_ours or script.stem == "ch05" or "-m ch05 " in " ".join([*sys.orig_argv[:4], ""])
    if is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, stop_at_once)
