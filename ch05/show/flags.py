"""The scripts' shared flags."""

import argparse
from dataclasses import fields, replace
from pathlib import Path
from typing import NoReturn

from ch05.errors import UserError
from ch05.files.gutenberg import TIME_MACHINE
from ch05.settings import PRESETS, Settings
from ch05.speed.devices import DEVICES


class Flags(argparse.ArgumentParser):
    def __init__(self, doc: str | None, preset: str = "") -> None:
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.set_defaults(preset=preset)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")

    def text(self) -> "Flags":
        self.add_argument(
            "--text",
            nargs="+",
            default=[str(TIME_MACHINE)],
            metavar="FILE",
            help='text files, folders, Gutenberg numbers or "sample" (default: The Time Machine)',
        )
        self.add_argument("--encoding", help="of those files, such as mac_roman (default: detect)")
        return self

    def settings(self, *names: str) -> "Flags":
        """A flag for each of the named settings, or for all of them."""
        defaults = PRESETS[self.get_default("preset")]
        for field in fields(Settings):
            if (names and field.name not in names) or not field.metadata:
                continue
            flag, meaning = "--" + field.name.replace("_", "-"), field.metadata["help"]
            if field.type is bool:
                self.add_argument(flag, action="store_true", default=None, help=meaning)
                continue
            default = getattr(defaults, field.name)
            self.add_argument(
                *([flag, "--learning-rate"] if field.name == "lr" else [flag]),
                type=field.type if field.type in (float, str) else int,
                metavar="N",
                help=f"{meaning} (default: {'off' if default is None else default})",
            )
        return self

    def quick(self, meaning: str = "a small model that overfits in about a minute") -> "Flags":
        self.add_argument(
            "--quick", dest="preset", action="store_const", const="quick", help=meaning
        )
        return self

    def device(self) -> "Flags":
        self.add_argument("--device", choices=DEVICES, help="default: the first that is available")
        return self

    def run(self, default: str) -> "Flags":
        self.add_argument(
            "--run", type=Path, metavar="RUN", help=f"a run's folder or name (default: {default})"
        )
        return self

    def reading(self) -> "Flags":
        return self.run("the chapter's run").quick("read the run of 03_train.py --quick")

    def output(self) -> "Flags":
        self.add_argument("--restart", action="store_true", help="train again from the start")
        return self.run("named after the text, the settings and any edit")

    def training(self) -> "Flags":
        return self.text().quick().settings().device().output()


def settings_from(args: argparse.Namespace) -> Settings:
    values = {field.name: getattr(args, field.name, None) for field in fields(Settings)}
    given = {name: value for name, value in values.items() if value is not None}
    if "epochs" in given:
        given.setdefault("max_steps", PRESETS[""].max_steps)  # a preset's limit would hide it
    return replace(PRESETS[args.preset], **given)
