"""Nodes that serve TLS, and a client for them that is not the product's."""

import http.client
import ssl
from urllib.parse import urlsplit

from harness import NodeProcess


class TlsNode(NodeProcess):
    def context(self):
        context = ssl.create_default_context(cafile=self.data / "ca.pem")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def open(self, method, path, body=None, headers=None, context=None):
        connection = http.client.HTTPSConnection(
            urlsplit(self.url).netloc, timeout=60, context=context or self.context()
        )
        headers = {"Authorization": f"Bearer {self.token}", "Connection": "close", **(headers or {})}
        connection.request(method, path, body, {name: value for name, value in headers.items() if value})
        return connection.getresponse()


def join_token(node):
    return (node.data / "join.token").read_text().strip()


def joining(parent, data, *arguments, kind=TlsNode):
    options = ("--name", data.name, "--join", parent.url, *arguments)
    return kind(data, *options, environment={"RGMA_JOIN_TOKEN": join_token(parent)})
