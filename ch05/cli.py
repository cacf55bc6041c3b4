"""The scripts' shared flags, and how a script ends when something is wrong."""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import NoReturn

import torch

from ch05.devices import DEVICES
from ch05.errors import UserError
from ch05.gutenberg import TIME_MACHINE
from ch05.report import Report
from ch05.settings import Settings
from ch05.terminal import one_line


class Flags(argparse.ArgumentParser):
    def __init__(self, doc: str | None) -> None:
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")

    def text(self) -> "Flags":
        self.add_argument(
            "--text",
            nargs="+",
            default=[str(TIME_MACHINE)],
            metavar="FILE",
            help='plain-text files, Gutenberg numbers or "sample" (default: The Time Machine)',
        )
        return self

    def settings(self, *names: str) -> "Flags":
        """A flag for each of the named settings, or for all of them."""
        for field in fields(Settings):
            if names and field.name not in names:
                continue
            flag, meaning = "--" + field.name.replace("_", "-"), field.metadata["help"]
            if field.type is bool:
                self.add_argument(flag, action="store_true", help=meaning)
                continue
            self.add_argument(
                *([flag, "--learning-rate"] if field.name == "lr" else [flag]),
                type=float if field.type is float else int,
                default=field.default,
                metavar="N",
                help=f"{meaning} (default: {field.default or 'off'})",
            )
        return self

    def device(self) -> "Flags":
        self.add_argument("--device", choices=DEVICES, help="default: the first that is available")
        return self

    def run(self, default: str = "the chapter's run") -> "Flags":
        self.add_argument(
            "--run", type=Path, metavar="DIR", help=f"the run's folder (default: {default})"
        )
        return self

    def restart(self) -> "Flags":
        self.add_argument("--restart", action="store_true", help="train again from the start")
        return self

    def training(self) -> "Flags":
        return self.text().settings().device().run("named after the text and settings").restart()


def settings_from(args: argparse.Namespace) -> Settings:
    names = {field.name for field in fields(Settings)}
    return Settings(**{name: value for name, value in vars(args).items() if name in names})


def fail(message: object) -> NoReturn:
    sys.exit(f"Error: {one_line(str(message))}")


@contextmanager
def script() -> Iterator[Report]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows code page lacks most characters
    try:
        yield Report()
    except (UserError, OSError) as error:
        fail(error)
    except KeyboardInterrupt as interruption:
        print(f"\nStopped. {interruption}", file=sys.stderr)
        sys.exit(130)
    except RuntimeError as error:
        # Only CUDA has an exception of its own for this.
        if isinstance(error, torch.OutOfMemoryError) or " memory" in str(error):
            fail("out of memory. Use a smaller --batch-size, --context-length or model")
        raise
