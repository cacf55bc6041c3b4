"""Is my answer right? Checks the exercises in this folder, and says why not.

python ch05/exercises/check.py
python ch05/exercises/check.py 3
python ch05/exercises/check.py top-k
"""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import PureWindowsPath

from ch05.errors import UserError, require
from ch05.exercises.checks import EXERCISES, Mistake
from ch05.gpt import GPT
from ch05.show import Flags, script
from ch05.storage import find_run

import torch

RIGHT, NOT_STARTED = "right.", "not started."


def verdict(name: str, package: str = "ch05.exercises") -> str:
    torch.manual_seed(0)
    try:
        EXERCISES[name](import_module(f"{package}.{name}"))
    except NotImplementedError:
        return NOT_STARTED
    except Mistake as mistake:
        return f"not yet. {mistake}"
    except Exception:  # one exercise's bug should not hide the other verdicts
        return f"not yet. It raised an error:\n{traceback.format_exc()}"
    return RIGHT


def named(which: str) -> list[str]:
    if which.isdecimal():
        return [name for name in EXERCISES if name.startswith(f"e{int(which)}_")]
    wanted = re.sub("[- ]", "_", PureWindowsPath(which).stem.lower())  # takes either slash
    by_number = [name for name in EXERCISES if name.startswith(f"{wanted}_")]
    return by_number or [name for name in EXERCISES if wanted in name]


@contextmanager
def trained_model(run: str = "last") -> Iterator[GPT]:
    """For trying an answer out."""
    with script() as report:
        report.reading(found := find_run(run))
        try:
            yield found.model_with()
        except NotImplementedError:
            raise UserError("write the function in this file first") from None


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__)
        flags.add_argument("which", nargs="?", default="", help="a number, a name or a path")
        flags.add_argument("--solutions", action="store_true", help="check ours instead")
        args = flags.parse_args()
        names = named(args.which)
        require(names, f"there is no exercise {args.which}. Choose from {', '.join(EXERCISES)}")
        package = "ch05.exercises" + ".solutions" * args.solutions
        verdicts = [verdict(name, package) for name in names]
        for name, said in zip(names, verdicts, strict=True):
            report.say(f"{name}.py: {said}")
        sys.exit(0 if set(verdicts) == {RIGHT} else 1)
