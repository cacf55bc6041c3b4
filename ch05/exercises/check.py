"""Is my answer right? Checks the exercises in this folder, and says why not.

python ch05/exercises/check.py
python ch05/exercises/check.py 3
"""

import sys
import traceback
from importlib import import_module

from ch05.errors import require
from ch05.exercises.checks import EXERCISES, Mistake
from ch05.show.cli import script
from ch05.show.flags import Flags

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


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__)
        flags.add_argument("which", nargs="?", default="", help="a number, or part of a name")
        flags.add_argument("--solutions", action="store_true", help="check ours instead")
        args = flags.parse_args()
        names = [name for name in EXERCISES if args.which in f"{name}.py"]
        require(names, f"there is no exercise {args.which}. Choose from {', '.join(EXERCISES)}")
        package = "ch05.exercises" + ".solutions" * args.solutions
        verdicts = [verdict(name, package) for name in names]
        for name, said in zip(names, verdicts, strict=True):
            report.say(f"{name}.py: {said}")
        sys.exit(0 if set(verdicts) == {RIGHT} else 1)
