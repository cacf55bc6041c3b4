"""`report.html`: what the steps have shown of a run, in one file that needs nothing else."""

import re
from dataclasses import asdict
from pathlib import Path

from ch05.files.writing import write_output
from ch05.show import markup
from ch05.storage import Run, digest

SECTION = '<section id="{}" class="run-{}">{}</section>'
HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<body style="font-family:sans-serif;max-width:56em;margin:2em auto;padding:0 1em">
"""


def update_page(run: Run, section: str, parts: list[str]) -> Path:
    """Other steps' sections stay, unless the run has trained since they were written."""
    path, stamp = run.folder / "report.html", digest(run.history)
    old = path.read_text("utf-8", "replace") if path.exists() else ""
    pattern = SECTION.format('([^"]+)', stamp, "(.*?)")
    sections = dict(re.findall(pattern, old, re.DOTALL)) | {section: "\n".join(parts)}
    settings = ([markup.text(cell) for cell in row] for row in asdict(run.settings).items())
    name = markup.text(run.folder.name)
    page = [
        f"{HEAD}<title>{name}</title><h1 style='overflow-wrap:anywhere'>{name}</h1>",
        markup.table(["Setting", "Value"], settings),
        markup.heading("Edits to the code"),
        markup.passage([markup.text(run.code.patch or ", ".join(run.code.edited) or "None")]),
    ]
    page += [SECTION.format(name, stamp, html) for name, html in sorted(sections.items())]
    return write_output(path, "\n".join(page).encode())
