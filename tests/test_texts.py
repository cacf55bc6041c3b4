import os
import random
import subprocess
import sys
import textwrap
import unicodedata
from statistics import mean

from ch05.errors import DownloadError
from ch05.files import gutenberg
from ch05.files.paths import SAMPLE
from ch05.files.text import MAX_BYTES, strip_gutenberg
from ch05.files.tokenizer import decode, encode, get_tokenizer
from ch05.loader import load_book
from ch05.text.corpus import Corpus
from ch05.text.reading import load_corpus
from ch05.text.repeats import WORD

import pytest
from helpers import ROOT, TINY, TRAIN, refusal, run_script

STORY = SAMPLE.read_text(encoding="utf-8").strip()
START = "*** START OF THE PROJECT GUTENBERG EBOOK A TALE ***"
END = "*** END OF THE PROJECT GUTENBERG EBOOK A TALE ***"
HEADER = "The Project Gutenberg eBook of A Tale\n\nTitle: A Tale"
LICENCE = "\nThe Project Gutenberg licence.\n\nSign up to hear about new eBooks.\n"


def ebook(body=STORY):
    return f"{HEADER}\n{START}\n\n{body}\n\n{END}\n{LICENCE}".encode()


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
            f"{HEADER}\n***START OF THIS PROJECT GUTENBERG EBOOK A***",
            "***END OF THIS PROJECT Gutenberg",
        ),
        ("*** START OF THIS PROJECT GUTENBERG EBOOK A LONG\nTITLE ***", END),
        (START, f"End of Project Gutenberg’s A Tale\n{END}\n{LICENCE}"),
        (START, f"{END}\n\nAn older licence.\n\nIt names Project Gutenberg\nto its end."),
        (START, f"End of the Project Gutenberg EBook of A Tale\n{END}"),
        (
            "**This is the Project Gutenberg Etext of A**\nTerms\n"
            "*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*END*",
            "",
        ),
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
    assert corpus.text == "One <|endoftext|>\n\nTwo" and corpus.ids.tolist().count(50256) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"%PDF-1.4\nplain letters", "PDF"),
        (b"PK\x03\x04mimetype", "EPUB"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 20, "not plain text"),
        (b"a" + b" " * 2_000_000 + b"b", "blank characters"),
        (b"\xef\xbb\xbf<!-- saved -->\n<!DOCTYPE html><p>" + STORY.encode(), "web page"),
        (("<HTML><body>" + STORY).encode("utf-16"), "web page"),
        ("“One”\n“Two”\n“Thr".encode() + b"\xe9" + STORY.encode(), "line 3: the byte 0xe9"),
        (b"", "0 tokens"),
        (b"a" + b" a" * 1279, "1,280 tokens, too few for one validation window"),
        (b"a" + b" a" * 2275, "2,276 tokens, too few for one training batch"),
    ],
    ids=[
        "pdf",
        "epub",
        "png",
        "blank",
        "html",
        "html16",
        "stray",
        "empty",
        "no validation",
        "no batch",
    ],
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
    assert Corpus("", encode("no capitals here at all " * 9)).prompt == "no capitals here"
    assert Corpus("", encode("an extraordinarily long word")).prompt == "an extraordinarily"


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
    server.pages["/pg35.txt"] = ebook("The Time Machine\n" + made_up(0, "abcdefgh", 44_750)), {}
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


def test_the_novel_with_another_book_is_not_another_edition(novel):
    assert not Corpus("", encode(novel.text + STORY)).is_other_edition


def test_any_book_has_a_second_address(server, empty_data):
    server.pages["/mirror/pg36.txt"] = ebook(), {}
    assert load_corpus(["36"]).text == STORY


POLISH = "Mały kot biegł przez łąkę i zjadł rybę.\n" * 300


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (POLISH, "cp1250"),
        (POLISH, "iso8859-2"),
        ("Küçük kedi çayırda koştu ve balığı yedi. Işık söndü.\n" * 300, "cp1254"),
        ("Маленький кот бежал по лугу и съел рыбу.\n" * 300, "cp1251"),
        ("小猫跑过草地，吃了一条鱼。时间过得很快。\n" * 300, "gbk"),
        ("小さな猫が野原を走って、魚を食べました。\n" * 300, "shift_jis"),
        (STORY.replace("’", "´"), "cp1252"),
        ("∀x∈ℝ: x² ≥ 0 ⇒ √(x²) = |x|; {a→b} ≠ ∅ §§ ±\n" * 300, "utf-8"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_the_authors_text_comes_back_and_the_encoding_is_named(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    corpus = load_corpus([str(tmp_path / "a.txt")])
    assert corpus.text == text.strip()
    assert ("was read as" in "".join(corpus.notes)) == (encoding != "utf-8")


def test_an_encoding_can_be_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("Un café".encode("mac_roman"))
    assert (
        load_corpus([str(tmp_path / "a.txt"), "sample"], "mac_roman").text == f"Un café\n\n{STORY}"
    )
    options = "--text", tmp_path / "a.txt", "--encoding"
    assert "line 1" in refusal("ch05/02_load_data.py", *options, "utf-8")
    assert "--encoding elvish" in refusal("ch05/02_load_data.py", *options, "elvish")


@pytest.mark.parametrize("joint", ["", "\n", "\n\n\ufeff"])
def test_ones_own_text_around_a_gutenberg_book_is_kept(joint):
    text = f"{STORY}{joint}{ebook('Theirs').decode()}Mine again{joint}{ebook('More').decode()}End"
    assert strip_gutenberg(text) == f"{STORY}\n\nTheirs\n\nMine again\n\nMore\n\nEnd"


def test_a_folder_is_read_whole_and_in_natural_order(tmp_path, monkeypatch):
    wanted = ["a.md", "b2.txt", "b10.txt", "C.TXT", "part2/z.txt", "part10/a.txt"]
    for name in (*wanted, "._a.txt", ".git/a.txt", "cover.png", "~$a.txt"):
        for folder in ("sample", "2024"):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(name.encode() if name in wanted else b"\0\1")
    monkeypatch.chdir(tmp_path)
    for folder in ("sample", "2024"):
        corpus = load_corpus([folder])
        assert corpus.text == "\n\n".join(wanted)
        assert corpus.notes == (f"Files read in {folder}: 6. Others skipped: 2.",)


def corpus_of(folder, *texts):
    for number, text in enumerate(texts):
        (folder / f"{number}.txt").write_text(text, encoding="utf-8")
    return load_corpus([str(folder)])


def overlap(corpus):
    """The share of the validation text's stretches of 60 bytes that training has, spaces aside."""
    train, val = ("".join(decode(ids).split()).encode() for ids in (corpus.train, corpus.val))
    return mean(val[start : start + 60] in train for start in range(0, len(val) - 60, 7))


def made_up(seed, alphabet, words):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices(alphabet, k=3)) for _ in range(words))


POEMS = [made_up(n, "abcdefgh", 22).replace(" ", "\n", 3) + "." for n in range(150)]
CHINESE = made_up(0, "时间过得很快小猫跑草地吃了一条鱼", 1500).replace(" ", "")
FRENCH = made_up(0, "éèàçôabc", 2000)


@pytest.mark.parametrize(
    "texts",
    [
        [f"{STORY}\n\n{STORY}"],
        [*POEMS, "\n\n".join(POEMS)],
        [*POEMS, "\n\n".join(f"No. {n}\n{poem}" for n, poem in enumerate(reversed(POEMS)))],
        [textwrap.fill(CHINESE, 30), textwrap.fill(CHINESE, 41)],
        [FRENCH, unicodedata.normalize("NFD", FRENCH)],
        [STORY, STORY.replace("harbour", "harbor")],
    ],
    ids=["pasted twice", "poems", "poems reordered", "wrapped", "NFD", "edition"],
)
def test_validation_text_is_never_trained_on(tmp_path, texts):
    corpus = corpus_of(tmp_path, *texts)
    assert overlap(corpus) == 0 and not corpus.caveat and "repeats" in "".join(corpus.notes)
    assert set(WORD.findall(unicodedata.normalize("NFC", " ".join(texts)))) - set(
        WORD.findall(corpus.text)
    ) <= set(map(str, range(150)))


def test_a_text_that_cannot_be_separated_says_so_beside_its_loss(tmp_path):
    (tmp_path / "a.txt").write_text(POLISH, encoding="utf-8")
    out = run_script(TRAIN, *TINY, "--text", tmp_path / "a.txt", "--max-steps", 2).out
    assert "100% of the validation" in out.partition("This run's best weights")[2]


def test_a_second_draft_loses_no_new_text(tmp_path):
    chapter = "At last the bell was rung again, and nobody in the town could say by whom."
    assert corpus_of(tmp_path, STORY, f"{STORY}\n\n{chapter}").text == f"{STORY}\n\n{chapter}"


def test_small_print_after_the_end_marker():
    closing = (
        "This file should be named tale10.txt\nA later edition gets a new number\n\n"
        "Project Gutenberg eBooks come from several printed editions.\n\nPlease give.\n\n"
        "***START**THE SMALL PRINT!**FOR PUBLIC DOMAIN EBOOKS**START***\nTerms.\n\n"
        "*END THE SMALL PRINT! FOR PUBLIC DOMAIN EBOOKS*Ver.02/11/02*END*\n"
    )
    assert strip_gutenberg(f"{HEADER}\n{START}\n{STORY}\n{END}\n\n{closing}") == STORY


def test_a_long_text_is_encoded_in_pieces_to_the_same_tokens():
    text = (STORY + " \n\n 時間  <|endoftext|>'s") * 40
    assert encode(text).tolist() == get_tokenizer().encode(text, allowed_special="all")
    assert decode(encode(text)) == text


@pytest.mark.parametrize(
    "copy",
    [
        STORY.encode("utf-16"),
        ebook(),
        " ".join(STORY.replace("’", "'").replace("“", '"').split()).encode(),
        STORY[len(STORY) // 2 :].partition("\n")[2].encode(),
    ],
    ids=["encoding", "header", "rewrapped", "a part"],
)
def test_a_text_is_used_once_and_the_repeat_is_named(tmp_path, copy):
    (tmp_path / "again.txt").write_bytes(copy)
    corpus = load_corpus(["sample", "sample", str(tmp_path / "again.txt")])
    assert corpus.text == STORY
    assert any("repeat" in note and "again.txt" in note for note in corpus.notes)


def test_an_anthology_loses_only_what_is_held_elsewhere(tmp_path, sample):
    before, after = (" ".join(f"{word}{n}" for n in range(900)) for word in ("one", "two"))
    (tmp_path / "all.txt").write_text(f"{before}\n{STORY}\n{after}", encoding="utf-8")
    more = load_corpus([str(tmp_path / "all.txt")], apart_from=sample).text
    assert more.startswith(before) and more.endswith(after) and len(more) < len(before + after) + 9
