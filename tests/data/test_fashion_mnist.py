import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from harness.data.readers import built_in
from harness.data.readers.built_in import load_fashion_mnist
from harness.errors import DataUnavailableError, InputError

CONTENTS = [
    bytes(16) + bytes([10] * 784 * 3),
    bytes(8) + bytes([1, 2, 9]),
    bytes(16) + bytes([200] * 784),
    bytes(8) + bytes([4]),
]


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A folder with a four-image stand-in for the data, on a machine that has no other."""
    folder = tmp_path / "source"
    folder.mkdir()
    digests = {}
    for name, content in zip(built_in.DIGESTS, CONTENTS, strict=True):
        (folder / name).write_bytes(gzip.compress(content))
        digests[name] = hashlib.sha256(content).hexdigest()
    monkeypatch.setattr(built_in, "DIGESTS", digests)
    monkeypatch.setattr(built_in, "DEBIAN_FOLDER", tmp_path / "absent")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.delenv("HARNESS_DATA_DIR", raising=False)
    return folder


@pytest.fixture
def server(source, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=source)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HARNESS_FASHION_MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_download_is_kept_for_offline_runs(server):
    with pytest.raises(DataUnavailableError, match="dataset-fashion-mnist"):
        load_fashion_mnist(offline=True)
    load_fashion_mnist(offline=False)
    dataset = load_fashion_mnist(offline=True)
    assert dataset.only_target.values.tolist() == [1, 2, 9, 4]
    assert dataset.inputs[0][dataset.test_rows].tolist() == np.full((1, 28, 28, 1), 200).tolist()


def test_a_damaged_download_is_not_kept(server, source):
    path = source / "t10k-labels-idx1-ubyte.gz"
    good = path.read_bytes()
    path.write_text("<html>Sign in</html>")
    with pytest.raises(DataUnavailableError, match="damaged"):
        load_fashion_mnist(offline=False)
    path.write_bytes(good)
    assert len(load_fashion_mnist(offline=False)) == 4


def test_a_failed_download_says_how_else_to_get_the_data(server, source):
    (source / "train-images-idx3-ubyte.gz").unlink()
    with pytest.raises(DataUnavailableError, match="HARNESS_DATA_DIR"):
        load_fashion_mnist(offline=False)


def test_the_users_folder_comes_first_and_other_bytes_in_it_are_refused(source, monkeypatch):
    monkeypatch.setattr(built_in, "DEBIAN_FOLDER", source.with_name("debian"))
    built_in.DEBIAN_FOLDER.mkdir()
    for path in source.iterdir():
        recompressed = gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=1)
        (built_in.DEBIAN_FOLDER / path.name).write_bytes(recompressed)
    assert len(load_fashion_mnist(offline=True)) == 4
    monkeypatch.setenv("HARNESS_DATA_DIR", str(source))
    (source / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(11)))
    with pytest.raises(InputError, match="is damaged"):
        load_fashion_mnist(offline=True)
