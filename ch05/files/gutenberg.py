"""Project Gutenberg's books by number, downloaded on first use."""

import hashlib
from pathlib import Path

from ch05.errors import DownloadError, UserError, require
from ch05.files.paths import data_folder
from ch05.files.text import END, MAX_BYTES, START, TOO_LARGE, decode_text, strip_gutenberg
from ch05.files.writing import replacing

TIME_MACHINE = 35
# Of the body alone, since Gutenberg often rewrites its headers.
BOOK_SHA256 = "8b0e67baf93e9a01fff89aa84437d6adb9f0a908bacb9faea3db12b98564bbc7"
ADDRESS = "https://www.gutenberg.org/cache/epub/{number}/pg{number}.txt"
# One of the mirrors that Gutenberg lists, with the same files.
MIRROR = "https://gutenberg.pglaf.org/cache/epub/{number}/pg{number}.txt"
# Gutenberg revises books in place and is blocked in places. This is a third party's copy.
PINNED_COPY = (
    "https://raw.githubusercontent.com/kbennett2000/scriptorium/"
    "6b4a1ed73b96cfd099d4033a8379bf6ab983d089/server/tests/fixtures/sources/pg35.txt"
)


def fingerprint(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def is_books_edition(data: bytes) -> bool:
    return fingerprint(strip_gutenberg(decode_text(data, "the novel"))) == BOOK_SHA256


def download(address: str) -> tuple[bytes, str]:
    """A whole book, or nothing and the reason."""
    import requests  # slow to import, and needed once

    data = bytearray()
    try:
        with requests.get(address, timeout=15, stream=True) as response:
            require(response.ok, f"HTTP {response.status_code}")
            for piece in response.iter_content(1 << 16):
                data += piece
                require(len(data) <= MAX_BYTES, f"it {TOO_LARGE}")
        text = decode_text(bytes(data), "the reply")
        require(not text.lstrip().startswith("<"), "the reply is a web page")
        require(START.search(text) and END.search(text), "the reply is not a whole book")
    except (UserError, requests.RequestException) as error:
        return b"", str(error) if isinstance(error, UserError) else type(error).__name__
    return bytes(data), ""


def book_path(number: int) -> Path:
    path = data_folder() / f"pg{number}.txt"
    if path.exists():
        return path
    data, reason = download(address := ADDRESS.format(number=number))
    if number == TIME_MACHINE and not is_books_edition(data):
        copy, _ = download(PINNED_COPY)
        data = copy if is_books_edition(copy) else data
    data = data or download(MIRROR.format(number=number))[0]
    if not data:
        raise DownloadError(f"could not download {address} ({reason}). Save that file as {path}")
    with replacing(path) as file:
        file.write(data)
    return path
