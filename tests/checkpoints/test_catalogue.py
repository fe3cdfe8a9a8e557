import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rgbdet import Detector, InputError
from rgbdet.checkpoints.catalogue import PAPER_MODELS, PUBLISHED, Published, locate


@pytest.fixture
def served(tiny_model, tmp_path, monkeypatch):
    """Names the tiny model, at a loopback address, and gives that server's file and the cache."""
    (site := tmp_path / "site").mkdir()
    (site / "tiny.pth").write_bytes(content := tiny_model.read_bytes())
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/tiny.pth"
    monkeypatch.setitem(
        PUBLISHED, "tiny", Published("tiny", "", "", address, hashlib.sha256(content).hexdigest()[:8])
    )
    monkeypatch.setenv("RGBDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield site / "tiny.pth", tmp_path / "cache"
    server.shutdown()
    server.server_close()


def test_a_named_model_is_fetched_once(served):
    original, cache = served
    assert Detector.load("tiny").classes == ("crate", "floor lamp")
    original.unlink()
    assert locate("tiny") == cache / "tiny.pth"


def test_a_damaged_cache_is_fetched_again(served):
    original, _ = served
    locate("tiny").write_bytes(b"damaged")
    assert locate("tiny").read_bytes() == original.read_bytes()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda path: path.write_bytes(b"other"), "SHA-256 differs"),
        (lambda path: path.unlink(), "Could not fetch"),
    ],
)
def test_a_failed_download_leaves_nothing(served, fault, message):
    original, cache = served
    fault(original)
    with pytest.raises(InputError, match=message):
        locate("tiny")
    assert list(cache.iterdir()) == []


def test_a_model_with_no_direct_address_says_where_it_is():
    with pytest.raises(InputError, match=r"github\.com/haoy945/DeMF"):
        locate("demf-votenet")


def test_the_list_gives_scores_and_terms(run_command):
    status, printed, _ = run_command("models")
    assert status == 0
    every = (PUBLISHED | PAPER_MODELS).values()
    assert all(text in printed for model in every for text in (model.name, model.score, model.terms))


def test_a_run_named_as_a_model_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "votenet").mkdir()
    (tmp_path / "votenet/best.safetensors").touch()
    with pytest.raises(InputError, match=r"Write \./votenet"):
        locate("votenet")
    assert locate("./votenet").resolve() == tmp_path / "votenet/best.safetensors"
