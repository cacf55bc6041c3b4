"""The scripts' shared flags."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from ch05.errors import UserError
from ch05.settings import PRESETS, Settings, settings_with
from ch05.speed.devices import DEVICES
from ch05.text.reading import NOVEL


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
            default=[NOVEL],
            metavar="FILE",
            help='text files, folders, Gutenberg numbers or "sample" (default: The Time Machine)',
        )
        self.add_argument("--encoding", help="of those files, such as mac_roman (default: detect)")
        return self

    def settings(self, *names: str, several: bool = False) -> "Flags":
        """A flag for each of the named settings, or for all of them."""
        defaults = PRESETS[self.get_default("preset")]
        for field in fields(Settings):
            if (names and field.name not in names) or not field.metadata:
                continue
            default, meaning = getattr(defaults, field.name), field.metadata["help"]
            spellings = [flag_of(field.name), *["--learning-rate"] * (field.name == "lr")]
            if field.type is bool:
                self.add_argument(*spellings, action=argparse.BooleanOptionalAction, help=meaning)
                continue
            self.add_argument(
                *spellings,
                type=field.type if field.type in (float, str) else int,
                nargs="+" if several else None,
                metavar="N",
                help=f"{meaning} (default: {'off' if default is None else default})",
            )
        return self

    def quick(self, meaning: str = "") -> "Flags":
        meaning = meaning or f"a small model that overfits in seconds: {as_flags(PRESETS['quick'])}"
        self.add_argument(
            "--quick", dest="preset", action="store_const", const="quick", help=meaning
        )
        return self

    def device(self) -> "Flags":
        self.add_argument("--device", choices=DEVICES, help="default: the first that is available")
        return self

    def run(self, default: str) -> "Flags":
        self.add_argument(
            "--run",
            type=Path,
            metavar="RUN",
            help=f"a run's folder, its name, or last (default: {default})",
        )
        return self

    def reading(self) -> "Flags":
        return self.run("the chapter's run").quick("read the run of 03_train.py --quick")

    def output(self) -> "Flags":
        self.add_argument("--restart", action="store_true", help="train again from the start")
        return self.run("named after the text, the settings and any edit")

    def training(self) -> "Flags":
        return self.text().quick().settings().device().output()


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(settings: Settings) -> str:
    """Where they differ from the book's."""
    changes = settings.changes_from(Settings()).items()
    flags = {field.name for field in fields(Settings) if field.metadata}
    return " ".join(flag_of(n) + f" {v}" * (v is not True) for n, v in changes if n in flags)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    values = {f.name: getattr(args, f.name, None) for f in fields(Settings) if f.metadata}
    return {name: value for name, value in values.items() if value is not None}


def settings_from(args: argparse.Namespace) -> Settings:
    return settings_with(args.preset, given_settings(args))
