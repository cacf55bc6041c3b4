"""From a file to the text that its author wrote."""

import re
import unicodedata
from pathlib import Path
from typing import BinaryIO

from ch05.errors import UserError, require

import chardet

MAX_BYTES = 50_000_000  # about a hundred novels
TOO_LARGE = f"is over the limit of {MAX_BYTES // 1_000_000} MB of text"
# These can consist of nothing but letters, and so pass for text.
DOCUMENTS = {
    r"%PDF-": "a PDF",
    r"PK\x03\x04": "an EPUB, Word or ZIP file",
    r"\{\\rtf": "RTF",
    r"\s*(?:(?:<\?xml[^>]*>|<!--(?s:.*?)-->)\s*){0,3}<(?:!doctype html|html|head|body|meta)\b"
    r"|From: <Saved by": "a web page",
}

# Project Gutenberg's markers. A long title can wrap the START line; the oldest files have none.
START = re.compile(
    r"^\ufeff? *\*{3} *START OF TH(?:E|IS) (?:COPYRIGHTED )?PROJECT GUTENBERG"
    r"(?:(?:[^*\n]*\n){1,2}?[^*\n]+\*{3})?.*"
    r"|^ *\*END[* ]THE SMALL PRINT!.*",
    re.IGNORECASE | re.MULTILINE,
)
END = re.compile(
    r"^[ *]*END OF (?:THE |THIS )?(?:COPYRIGHTED )?PROJECT GUTENBERG.*(?:\n.+){0,2}",
    re.IGNORECASE | re.MULTILINE,
)
# A header's first line. Joining two files can leave it at the end of somebody's last line.
HEADER = re.compile(
    r"\ufeff?The Project Gutenberg (?:EBook|eBook|Etext)(?: of|,)"
    r"|^\ufeff?(?i:[ *]*(?:This is )?(?:The )?Project Gutenberg(?:['’]s| e-?book| e-?text))"
    r"|^(?:This e[Bb]ook is for the use of anyone|Copyright laws are changing all over)",
    re.MULTILINE,
)
LICENCE_END = re.compile(r"hear\s+about\s+new\s+eBooks\.(?:\s*\*+ END: FULL LICENSE \*+)?")
OLD_LICENCE = re.compile(r"\s*+(?:.+\n){0,5}?.*(?:should be named|Project Gutenberg|SMALL PRINT)")
LAST_MENTION = re.compile(r"(?s:.*)Project\s+Gutenberg.*(?:\n.+)*", re.IGNORECASE)
BOILERPLATE = 25_000  # characters in a header or a licence, at most


def detect_encoding(data: bytes) -> str:
    if is_damaged_utf8(data):
        return "utf-8"
    guesses = chardet.detect_all(data, ignore_threshold=True, max_bytes=len(data) + 1)
    # Where two code pages fit equally well, people save in Windows' far more often.
    best = max(guesses, key=lambda g: (round(g["confidence"], 4), "Windows" in str(g["encoding"])))
    return best["encoding"] or ""


def is_damaged_utf8(data: bytes) -> bool:
    """One stray byte makes any detector take the file for a code page, and garble the rest."""
    readable = data.decode(errors="ignore")
    stray, intact = len(data) - len(readable.encode()), len(re.sub(r"[\0-\x7f]+", "", readable))
    return 0 < stray <= intact


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    encoding = encoding or detect_encoding(data)
    try:
        text = data.decode(encoding or "latin-1").removeprefix("\ufeff")
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is not an encoding that Python knows") from error
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        raise UserError(
            f"{name}, line {len((before + '.').splitlines())}: the byte "
            f"0x{error.object[error.start]:02x} is not {encoding}. Mend it, or give --encoding"
        ) from error
    for signature, kind in DOCUMENTS.items():
        is_one = re.match(signature, text[:10_000], re.IGNORECASE)
        require(not is_one, f"{name} is {kind}. Save it as plain text first")
    require(encoding and "\0" not in text, f"{name} is not plain text")
    return unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text))


def reading(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def read_bytes(path: Path) -> bytes:
    with reading(path) as file:
        data = file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, f"{path} {TOO_LARGE}")
    return data


def read_text(path: Path, encoding: str | None = None) -> str:
    text = decode_text(read_bytes(path), str(path), encoding)
    # tiktoken overflows its stack on a long enough stretch of white space.
    too_blank = re.search(r"\S\s{100000}\s*+\S", text)
    require(not too_blank, f"{path} has 100,000 blank characters in a row")
    return text


def without_header(text: str) -> str:
    """`text` ends at a START marker."""
    header = HEADER.search(text, max(0, len(text) - BOILERPLATE))
    return text[: header.start()] if header else text


def without_licence(text: str, header_follows: bool) -> str:
    """`text` starts at an END marker. Some files have a second marker, and some no licence."""
    if licence := LICENCE_END.search(text, 0, BOILERPLATE):
        rest = text[licence.end() :]
        return without_header(rest) if header_follows else rest
    *_, marker = END.finditer(text)
    closing = marker[0].rfind("***")
    rest = text[marker.start() + closing + 3 if closing > 9 else marker.end() :]
    if OLD_LICENCE.match(rest) and "SMALL PRINT" in rest and len(rest) < BOILERPLATE:
        return ""  # its last line is the one that ends the oldest headers, so it was split there
    rest = without_header(rest) if header_follows else rest
    if "Project Gutenberg" in rest[:1000] and (licence := LAST_MENTION.match(rest, 0, BOILERPLATE)):
        return rest[licence.end() :]
    return rest


def strip_gutenberg(text: str) -> str:
    """Each Gutenberg book in a text, and whatever else it holds but their headers and licences."""
    parts, pieces = START.split(text), []
    for number, part in enumerate(parts, start=1):
        header_follows = number < len(parts)
        if end := END.search(part):
            pieces += [part[: end.start()], without_licence(part[end.start() :], header_follows)]
        else:
            pieces.append(without_header(part) if header_follows else part)
    return "\n\n".join(piece.strip() for piece in pieces if piece.strip())
