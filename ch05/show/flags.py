"""The scripts' shared flags."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from ch05.errors import UserError
from ch05.settings import PRESETS, Settings, settings_with
from ch05.speed.devices import DEVICES
from ch05.text import NOVEL

FLAGS = {field.name: field for field in fields(Settings) if field.metadata}


class Flags(argparse.ArgumentParser):
    def __init__(self, doc: str | None, preset: str = "") -> None:
        super().__init__(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.set_defaults(preset=preset)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")

    def add(self, *names: str, **options: Any) -> "Flags":
        self.add_argument(*names, **options)
        return self

    def text(self) -> "Flags":
        meaning = 'text files, folders, Gutenberg numbers or "sample" (default: The Time Machine)'
        self.add("--text", nargs="+", default=[NOVEL], metavar="FILE", help=meaning)
        return self.add("--encoding", help="of those files, such as mac_roman (default: detect)")

    def settings(self, *names: str, several: bool = False) -> "Flags":
        """A flag for each of the named settings, or for all of them."""
        for field in (own for name, own in FLAGS.items() if name in names or not names):
            default = getattr(PRESETS[self.get_default("preset")], field.name)
            spellings = [flag_of(field.name), *["--learning-rate"] * (field.name == "lr")]
            meaning, count = field.metadata["help"], "+" if several else None
            if field.type is bool:
                self.add(*spellings, action=argparse.BooleanOptionalAction, help=meaning)
            else:
                meaning += f" (default: {'off' if default is None else default})"
                kind = field.type if field.type in (float, str) else int
                self.add(*spellings, type=kind, nargs=count, metavar="N", help=meaning)
        return self

    def quick(self, meaning: str = "") -> "Flags":
        meaning = meaning or f"a small model that overfits in seconds: {as_flags(PRESETS['quick'])}"
        return self.add("--quick", dest="preset", action="store_const", const="quick", help=meaning)

    def device(self) -> "Flags":
        return self.add("--device", choices=DEVICES, help="default: the first that is available")

    def weights(self) -> "Flags":
        return self.add("--weights", choices=["best", "final"], default="best")

    def run(self, default: str) -> "Flags":
        meaning = f"a run's folder, its name, or last (default: {default})"
        return self.add("--run", type=Path, metavar="RUN", help=meaning)

    def reading(self) -> "Flags":
        return self.run("the chapter's run").quick("read the run of 03_train.py --quick")

    def output(self) -> "Flags":
        self.add("--restart", action="store_true", help="train again from the start")
        return self.run("named after the text, the settings and any edit")

    def training(self) -> "Flags":
        return self.text().quick().settings().device().output()


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(settings: Settings) -> str:
    """Where they differ from the book's."""
    changes = settings.changes_from(Settings()).items()
    return " ".join(flag_of(n) + f" {v}" * (v is not True) for n, v in changes if n in FLAGS)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {name: v for name, v in vars(args).items() if name in FLAGS and v is not None}


def settings_from(args: argparse.Namespace) -> Settings:
    return settings_with(args.preset, given_settings(args))
