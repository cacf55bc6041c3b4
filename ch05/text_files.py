"""From a file to the text that its author wrote."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from ch05.errors import UserError, require

MAX_BYTES = 50_000_000  # about a hundred novels
TOO_LARGE = f"is over the limit of {MAX_BYTES // 1_000_000} MB of text"
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
# These can consist of nothing but letters, and so pass for text.
DOCUMENTS = {b"%PDF-": "a PDF", b"PK\x03\x04": "an EPUB, Word or ZIP file", b"{\\rtf": "RTF"}

# Project Gutenberg's markers. A long title can wrap the START line; the oldest files have none.
START = re.compile(
    r"^\ufeff? *\*{3} *START OF TH(?:E|IS) (?:COPYRIGHTED )?PROJECT GUTENBERG"
    r"(?:(?:[^*\n]*\n){1,2}?[^*\n]+\*{3})?.*"
    r"|^ *\*END[* ]THE SMALL PRINT!.*",
    re.IGNORECASE | re.MULTILINE,
)
END = re.compile(
    r"^[ *]*END OF (?:THE |THIS )?(?:COPYRIGHTED )?PROJECT GUTENBERG", re.IGNORECASE | re.MULTILINE
)


def decode_text(data: bytes, name: str) -> str:
    for signature, kind in DOCUMENTS.items():
        require(not data.startswith(signature), f"{name} is {kind}. Save it as plain text first")
    match = from_bytes(data, cp_isolation=ENCODINGS).best()
    if match is None or "\0" in str(match):
        raise UserError(f"{name} is not plain text in UTF-8, UTF-16 or Windows-1252")
    return re.sub(r"\r\n?", "\n", str(match))


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, f"{path} {TOO_LARGE}")
    return decode_text(data, str(path))


def strip_gutenberg(text: str) -> str:
    """What lies between the markers, for every book in the file. Without markers, all of it."""
    parts = START.split(text)
    if len(parts) > 1 and not END.search(parts[0]):
        del parts[0]  # the header
    return "\n\n".join(END.split(part, maxsplit=1)[0].strip() for part in parts).strip()
