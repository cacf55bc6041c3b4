import copy
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ch05.files import gutenberg
from ch05.files.paths import data_folder
from ch05.models import pretrained
from ch05.show import cli
from ch05.text.reading import load_corpus

import pytest
from helpers import TINY, Checkout, run_script, small_model


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        body, headers = self.server.pages.get(self.path, (b"", None))
        self.send_response(404 if headers is None else 200)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def loopback():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def server(loopback, monkeypatch, tmp_path):
    """No test reaches Gutenberg, or writes among the reader's runs."""
    loopback.pages, loopback.requests = {}, []
    monkeypatch.setattr(gutenberg, "ADDRESS", loopback.address + "/pg{number}.txt")
    monkeypatch.setattr(gutenberg, "MIRROR", loopback.address + "/mirror/pg{number}.txt")
    monkeypatch.setattr(gutenberg, "PINNED_COPY", loopback.address + "/pinned.txt")
    monkeypatch.setenv("CH05_RUNS", str(tmp_path / "runs"))
    monkeypatch.setenv("COLUMNS", "120")
    return loopback


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """Tests compare runs bit for bit, so a script must not pick a GPU for itself."""
    monkeypatch.setattr(cli, "present_devices", lambda: ["cpu"])


@pytest.fixture
def empty_data(monkeypatch, tmp_path):
    monkeypatch.setenv("CH05_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(scope="session")
def novel():
    path = data_folder() / "pg35.txt"
    if not path.exists():
        pytest.skip("needs the novel: run ch05/02_load_data.py once")
    corpus = load_corpus([str(path)])
    if not corpus.is_book:
        pytest.skip("needs the book's edition of the novel")
    return corpus


@pytest.fixture(scope="session")
def sample():
    return load_corpus(["sample"])


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a finished tiny run."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CH05_RUNS", str(folder))
        assert run_script("ch05/03_train.py", *TINY, "--run", folder / "tiny").code == 0
    return folder / "tiny"


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "finished")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "checkout")


@pytest.fixture(scope="session")
def overfitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overfitted")
    options = "--quick", "--text", "sample", "--device", "cpu", "--max-steps", 120
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CH05_RUNS", str(folder))
        assert run_script("ch05/03_train.py", *options, "--run", folder / "quick").code == 0
    return folder / "quick"


@pytest.fixture
def tiny_gpt2(monkeypatch):
    model = small_model(vocab_size=50257, context_length=128)
    monkeypatch.setattr(pretrained, "load_gpt2", lambda: copy.deepcopy(model))
    monkeypatch.setattr(
        "ch05.03_train.copy_gpt2_into", lambda ours: ours.load_state_dict(model.state_dict())
    )
    return model


@pytest.fixture
def more_text(tmp_path, sample):
    words = sample.text.split()
    random.Random(0).shuffle(words)
    (tmp_path / "more.txt").write_text(" ".join(words), encoding="utf-8")
    return "--more-text", tmp_path / "more.txt"
