"""A node that serves Flight SQL, and ADBC's connections to it."""

import json

from adbc_driver_flightsql import dbapi
from harness import NodeProcess
from pyarrow import flight

from rgma.server.flight.protobuf import encode, pack


def signed(token, *headers, **options):
    return flight.FlightCallOptions(
        headers=[(b"authorization", f"Bearer {token}".encode()), *headers], **options
    )


class FlightNode(NodeProcess):
    def __init__(self, data, *arguments, address="127.0.0.1:0", **options):
        super().__init__(data, "--flight", address, *arguments, **options)

    def start(self):
        super().start()
        self.flight_url = self.process.stdout.readline().split()[-1]
        return self

    def fly(self, token=None, headers=(), **options):
        options |= {f"rpc.call_header.{name}": value for name, value in dict(headers).items()}
        options |= {"authorization_header": f"Bearer {token or self.token}"}
        given = {f"adbc.flight.sql.{name}": value for name, value in options.items()}
        return dbapi.connect(self.flight_url, db_kwargs=given, autocommit=True)

    def upload(self, table, schema, **options):
        """The writer of an ingest, by pyarrow's client."""
        command = flight.FlightDescriptor.for_command(
            pack("CommandStatementIngest", {1: encode({1: 2, 2: 2}), 2: table})
        )
        return flight.connect(self.flight_url).do_put(command, schema, signed(self.token, **options))[0]

    def issue(self, name, **more):
        return self.request("POST", "/tokens", json.dumps({"name": name, **more})).json()
