"""Flight SQL on nodes of their own: limits, TLS, stopping, and what drivers say of a node that is away."""

import json

import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa
import trustme
from adbc_driver_flightsql import dbapi as adbc
from flying import FlightNode
from harness import JOIN_TOKEN, NodeProcess

import rgma
from rgma import dbapi


def answers(node, **options):
    with node.fly(**options) as connection, connection.cursor() as cursor:
        return cursor.execute("SELECT 1").fetchall() == [(1,)]


def test_an_ingest_keeps_to_the_limits(tmp_path):
    config = "[limits]\nbulk_mb = 100\nbatch_mb = 32"
    batch, packed = pa.record_batch({"n": pa.repeat(0, 2**20)}), pa.ipc.IpcWriteOptions(compression="zstd")
    with FlightNode(tmp_path / "data", config=config) as node, node.fly() as db, db.cursor() as cursor:
        assert cursor.adbc_ingest("t", pa.Table.from_batches([batch] * 9)) == 9 * 2**20
        with pytest.raises(adbc.Error, match=r"limits\.bulk_mb"):
            cursor.adbc_ingest("t", pa.Table.from_batches([batch] * 13), mode="append")
        for options, message in [(packed, "would unpack"), (None, "larger than max")]:
            with (
                pytest.raises(pa.ArrowInvalid, match=message),
                node.upload("t", batch.schema, write_options=options) as writer,
            ):
                writer.write(pa.concat_batches([batch] * 5))
        assert node.value("SELECT count(*) FROM t") == 9 * 2**20


def test_a_stalled_upload_does_not_keep_a_node_from_stopping(tmp_path):
    with FlightNode(tmp_path / "data") as node:
        node.sql("CREATE TABLE t (n BIGINT)")
        (writer := node.upload("t", pa.schema({"n": pa.int64()}))).write(pa.record_batch({"n": [1]}))
        assert (
            "Give another --flight" in FlightNode(tmp_path / "other", address=node.flight_url[7:]).refusal()
        )
        node.stop()
        with pytest.raises(pa.ArrowException):
            writer.close()
        assert node.start().value("SELECT count(*) FROM t") == 0


def test_no_auth_is_refused_off_loopback(tmp_path):
    assert "loopback only" in FlightNode(tmp_path / "data", "--no-auth", address="0.0.0.0:0").refusal()


def test_tls_with_the_nodes_own_ca(tmp_path):
    with FlightNode(tmp_path / "data", "--tls") as node:
        assert node.flight_url.startswith("grpc+tls://")
        assert answers(node, **{"client_option.tls_root_certs": (node.data / "ca.pem").read_text()})
        node.flight_url = node.flight_url.replace("+tls", "")
        with pytest.raises(adbc.Error):
            answers(node)


def test_a_sites_certificate_is_renewed_without_a_restart(tmp_path):
    def renew():
        (ca := trustme.CA()).issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "host.pem"
        )
        return {"client_option.tls_root_certs": ca.cert_pem.bytes().decode()}

    trust = renew()
    with FlightNode(tmp_path / "data", config='certificate = "host.pem"') as node:
        assert answers(node, **trust)
        assert answers(node, **renew())


def test_every_driver_says_that_a_node_is_away(tmp_path):
    environment = {"RGMA_JOIN_TOKEN": JOIN_TOKEN}
    with FlightNode(tmp_path / "first", "--name", "first", environment=environment) as first:
        with NodeProcess(
            tmp_path / "gone", "--name", "gone", "--join", first.url, environment=environment
        ) as gone:
            for table in ("t", "archived"):
                first.sql(f"CREATE TABLE {table} (n INTEGER)")
            first.sql("CREATE ARCHIVE a ON archived")
            for node, table in [(first, "t"), (gone, "t"), (gone, "archived")]:
                node.sql(f"INSERT INTO {table} VALUES (1)")

        def fly(sql, **headers):
            headers = {f"rgma-{name}": value for name, value in headers.items()}
            with first.fly(headers=headers) as db, db.cursor() as cursor:
                rows = cursor.execute(sql).fetch_arrow_table()
            return len(rows), *(
                list(json.loads(rows.schema.metadata[k])) for k in (b"rgma.missing", b"rgma.as_of")
            )

        assert fly("FROM t", partial="true") == (1, ["gone"], [])
        assert fly("FROM archived") == (1, [], ["gone"])
        for sql, headers in [("FROM t", {}), ("FROM archived", {"fresh": "true"})]:
            with pytest.raises(adbc.OperationalError, match="needs node gone"):
                fly(sql, **headers)

        url = first.url.replace("http://", f"rgma://:{first.token}@")
        with (
            pytest.raises(sa.exc.OperationalError, match="needs node gone"),
            sa.create_engine(url).connect() as db,
        ):
            db.exec_driver_sql("FROM t")
        with pytest.warns(dbapi.Warning, match="lacks the rows of gone"):
            assert len(pd.read_sql("FROM t", sa.create_engine(f"{url}?partial=true"))) == 1
        with pytest.warns(dbapi.Warning, match="has gone as of"):
            assert len(pd.read_sql("FROM archived", sa.create_engine(url))) == 1
        with rgma.connect(first.url, first.token) as db:
            assert "lacks the rows of gone" in db.query("FROM t", partial=True)._repr_html_()
        for sql, line in [
            ("t&partial=true", b'rgma_missing{node="gone"} 1\n'),
            ("archived", b'_seconds{node="gone"}'),
        ]:
            assert line in first.request("GET", f"/metrics?q=FROM+{sql}").body
        assert first.request("GET", "/metrics?q=FROM+t").error["missing"] == ["gone"]
