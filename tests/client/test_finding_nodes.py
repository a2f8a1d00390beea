import os
import signal
import subprocess
import sys

import pytest

import rgma
from rgma.client import local
from rgma.client.locator import Locator


@pytest.fixture
def folder(tmp_path):
    def with_token(name, path=None):
        path = path or tmp_path / name
        path.mkdir(parents=True)
        local.owner_token_path(path).write_text(f"{name}-token\n")
        return path

    return with_token


def located(url=None, token=None):
    endpoint = Locator(url, token).locate()
    return str(endpoint.address), endpoint.token


def test_the_only_node_is_found_with_its_token(folder):
    with local.announce("http://0.0.0.0:1", folder("a")):
        assert located() == ("http://127.0.0.1:1", "a-token")
    with pytest.raises(rgma.TemporaryError, match="rgma serve"):
        located()


def test_of_several_nodes_the_default_folder_wins_or_all_are_named(folder):
    with local.announce("http://127.0.0.1:1", folder("a")), local.announce("http://127.0.0.1:2", folder("b")):
        with pytest.raises(rgma.PermanentError, match=r"127.0.0.1:1 .*127.0.0.1:2 "):
            located()
        assert located("127.0.0.1:2") == ("http://127.0.0.1:2", "b-token")
        with local.announce("http://127.0.0.1:3", folder("default", local.default_data_dir())):
            assert located() == ("http://127.0.0.1:3", "default-token")


def test_the_owners_token_goes_only_to_the_announced_address(folder):
    with local.announce("http://127.0.0.1:1", folder("a")):
        assert located("http://localhost:1/") == ("http://127.0.0.1:1", "a-token")
        for other in ["http://127.0.0.1:2", "http://127.0.0.2:1", "http://[::1]:1", "http://a.invalid:1"]:
            assert located(other) == (other, None)


def test_a_client_stays_with_the_folder_that_it_found(folder):
    locator, data = Locator(None, None), folder("a")
    with local.announce("http://127.0.0.1:1", data):
        locator.locate()
    with local.announce("http://127.0.0.1:1", folder("b")):
        with pytest.raises(rgma.TemporaryError, match="not running"):
            locator.locate()
        with local.announce("http://127.0.0.1:2", data):
            assert locator.locate().address.port == 2


def test_a_killed_nodes_announcement_misleads_nobody(folder):
    script = (
        "import os, pathlib, sys; from rgma.client.local import announce\n"
        "with announce('http://127.0.0.1:1', pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, folder("a")]).returncode == -signal.SIGKILL
    assert os.listdir(local.state_dir() / "nodes")
    assert located("http://127.0.0.1:1") == ("http://127.0.0.1:1", None)
    assert not os.listdir(local.state_dir() / "nodes")


def test_an_unwritable_home_only_warns(tmp_path, folder, caplog):
    (tmp_path / "state").write_text("a file where a folder should be")
    with local.announce("http://127.0.0.1:1", folder("a")):
        assert "RGMA_URL" in caplog.text
        assert local.running_nodes() == []


@pytest.mark.parametrize("url", ["ftp://host", "http://", "http://host:port", "http://a b"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(rgma.PermanentError, match="not a node's URL"):
        rgma.connect(url)


def test_importing_and_connecting_load_nothing_heavy(run):
    script = "import sys, rgma, rgma.cli.shell; rgma.connect(); print(*sys.modules)"
    loaded = set(run("python", "-c", script).out.split())
    assert "rgma.client.connection" in loaded
    assert not loaded & {"pyarrow", "aiohttp", "pandas", "numpy", "duckdb", "sqlglot"}
