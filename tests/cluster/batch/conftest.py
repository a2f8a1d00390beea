import os

import lab
import pytest
from harness import JOIN_TOKEN, RGMA, NodeProcess, worker_token


@pytest.fixture(scope="session")
def site(_home_of_its_own):
    """The node of n1, which that of n2 has joined as a worker. Each is its host's by a plain `rgma serve`."""
    if "RGMA_IN_TEST_CLUSTER" not in os.environ:
        pytest.exit("These tests change their host's name, mounts and network. Run `make test-cluster`.")
    lab.make_hosts()

    def start(host, url, token, *arguments, config=None):
        command, environment = (*lab.on(host), RGMA), {"RGMA_JOIN_TOKEN": token}
        node = NodeProcess(
            lab.LAB / host,
            "--allow-plain-http",
            *arguments,
            config=config,
            command=command,
            environment=environment,
            sensors=True,
        )
        node.url = url
        return node.start()

    first = start("n1", "http://10.77.0.1:8484", JOIN_TOKEN, config='workers.users = ["daemon", "nobody"]')
    second = start("n2", "http://127.0.0.1:8484", worker_token(first), "--join", first.url)
    yield first
    for node in (first, second):  # They end with the namespaces.
        assert "Traceback" not in node.log.read_text(), node.log.read_text()
