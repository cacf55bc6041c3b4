import os
import subprocess
import sys

import pytest
from helpers import ROOT, refusal, run_script

from ch05 import gutenberg
from ch05.corpus import Corpus, load_corpus
from ch05.errors import DownloadError
from ch05.loader import load_book
from ch05.paths import SAMPLE
from ch05.text_files import MAX_BYTES, strip_gutenberg
from ch05.tokenizer import encode

STORY = SAMPLE.read_text(encoding="utf-8").strip()
START = "*** START OF THE PROJECT GUTENBERG EBOOK A TALE ***"
END = "*** END OF THE PROJECT GUTENBERG EBOOK A TALE ***"


def ebook(body=STORY):
    return f"Licence\n{START}\n\n{body}\n\n{END}\nLicence".encode()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_any_way_of_saving_gives_the_same_text(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_text(STORY, encoding=encoding, newline=newline)
    assert load_book(tmp_path / "a.txt") == STORY


@pytest.mark.parametrize(
    "text", ["時は流れる。潮は満ち、また引く。\n" * 200, "| 1 | 2 |\n+---+---+ §§ ±±\n" * 200]
)
def test_utf_8_need_not_be_english_prose(tmp_path, text):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert load_book(tmp_path / "a.txt") == text.strip()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        (START, END),
        (
            "Licence\n***START OF THIS PROJECT GUTENBERG EBOOK A***",
            "***END OF THIS PROJECT Gutenberg",
        ),
        ("*** START OF THIS PROJECT GUTENBERG EBOOK A LONG\nTITLE ***", END),
        (START, f"End of Project Gutenberg’s A Tale\n{END}\nLicence"),
        (START, f"End of the Project Gutenberg EBook of A Tale\n{END}"),
        ("Licence\n*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*END*", ""),
    ],
)
def test_gutenbergs_markers(before, after):
    body = "A Tale\n***\nof the end of Project Gutenberg."
    assert strip_gutenberg(f"{before}\n{body}\n{after}") == body


def test_books_joined_in_one_file_are_all_kept():
    assert strip_gutenberg((ebook("One") + b"\n" + ebook("Two")).decode()) == "One\n\nTwo"


def test_several_files_and_a_special_token(tmp_path):
    (tmp_path / "a.txt").write_text("One <|endoftext|>")
    (tmp_path / "b.txt").write_bytes(ebook("Two"))
    corpus = load_corpus([str(tmp_path / "a.txt"), str(tmp_path / "b.txt")])
    assert corpus.text == "One <|endoftext|>\n\nTwo"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"%PDF-1.4\nplain letters", "PDF"),
        (b"PK\x03\x04mimetype", "EPUB"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 20, "not plain text"),
        (b"a" + b" " * 2_000_000 + b"b", "blank characters"),
        (b"", "0 tokens"),
        (b"a" + b" a" * 1279, "1,280 tokens, too few for one validation window"),
        (b"a" + b" a" * 2275, "2,276 tokens, too few for one training batch"),
    ],
    ids=["pdf", "epub", "png", "blank", "empty", "no validation", "no batch"],
)
def test_unusable_files_are_refused_by_name(tmp_path, data, cause):
    (tmp_path / "mine.txt").write_bytes(data)
    message = refusal("ch05/03_train.py", "--text", tmp_path / "mine.txt")
    assert "mine.txt" in message and cause in message
    assert not (tmp_path / "runs").exists()


def test_the_shortest_usable_text(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a" + b" a" * 2276)
    assert run_script("ch05/02_load_data.py", "--text", tmp_path / "a.txt").code == 0


def test_the_size_limit(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert "limit of 50 MB" in refusal("ch05/03_train.py", "--text", tmp_path / "a.txt")


def test_the_prompt_suits_the_text(sample):
    assert sample.prompt == "Tide Clerk"
    assert Corpus("", encode("no capitals here at all " * 9)).prompt == "no capitals"


def test_a_book_is_downloaded_once(server, empty_data):
    server.pages["/pg36.txt"] = ebook(), {}
    assert load_corpus(["36"]).text == load_book("data/pg36.txt") == STORY
    assert server.requests == ["/pg36.txt"]


@pytest.mark.parametrize(
    "page",
    [
        (b"", None),
        (ebook(), {"Content-Length": 10**6}),
        (ebook()[:999], {}),
        (b"<p>" + ebook(), {}),
    ],
    ids=["not found", "connection lost", "cut short", "web page"],
)
def test_a_failed_download_keeps_nothing(server, empty_data, page):
    server.pages["/pg36.txt"] = page
    message = refusal("ch05/02_load_data.py", "--text", 36)
    assert f"{server.address}/pg36.txt" in message and str(empty_data / "pg36.txt") in message
    assert not list(empty_data.glob("*"))


@pytest.mark.parametrize(
    ("official", "pinned", "chosen"),
    [
        ("right", "other", "right"),
        ("revised", "right", "right"),
        (None, "right", "right"),
        ("revised", "other", "revised"),
        (None, "other", None),
    ],
)
def test_the_pinned_copy_needs_the_right_hash(
    server, empty_data, monkeypatch, official, pinned, chosen
):
    monkeypatch.setattr(gutenberg, "BOOK_SHA256", gutenberg.fingerprint("right"))
    server.pages["/pinned.txt"] = ebook(pinned), {}
    if official:
        server.pages["/pg35.txt"] = ebook(official), {}
    if chosen:
        assert load_corpus().text == chosen
    else:
        with pytest.raises(DownloadError):
            load_corpus()


def test_another_edition_runs_with_a_note(server, empty_data):
    server.pages["/pg35.txt"] = ebook("The Time Machine\n" + STORY), {}
    code, out = run_script("ch05/02_load_data.py")
    assert code == 0 and "numbers will differ" in out and "179,698" not in out


def load_data_with_hub_at(server, **variables):
    return subprocess.run(
        [sys.executable, ROOT / "ch05/02_load_data.py", "--text", "sample"],
        env=os.environ | {"HF_ENDPOINT": server.address} | variables,
        capture_output=True,
        text=True,
        errors="replace",
    )


def test_a_second_run_needs_no_hub(server, sample):
    assert load_data_with_hub_at(server).returncode == 0
    assert server.requests == []


@pytest.mark.parametrize("headers", [None, {"ETag": '"abc"', "X-Repo-Commit": "a" * 40}])
def test_a_failed_vocabulary_download(server, empty_data, tmp_path, headers):
    page = "/openai-community/gpt2/resolve/main/merges.txt"
    server.pages[page] = b"<html>Log in</html>", headers
    result = load_data_with_hub_at(server, HF_HUB_CACHE=str(tmp_path / "hub"))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert page in result.stderr and str(empty_data / "gpt2" / "merges.txt") in result.stderr
    files = [path for path in (tmp_path / "hub").rglob("*") if path.is_file()]
    assert not any(b"Log in" in path.read_bytes() for path in files)
