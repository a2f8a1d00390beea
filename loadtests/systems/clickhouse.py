"""ClickHouse, in this process through chdb, so it pays for no network."""

from importlib import metadata

import chdb
import pyarrow as pa

from loadtests.systems.base import System

_TYPES = {
    pa.string(): "String",
    pa.int32(): "Int32",
    pa.int64(): "Int64",
    pa.float64(): "Float64",
    pa.timestamp("us"): "DateTime64(6, 'UTC')",
}


class ClickHouse(System):
    name = "ClickHouse"
    history = "history"
    latest = "latest FINAL"

    @classmethod
    def version(cls) -> str:
        return f"{chdb.engine_version} (chdb {metadata.version('chdb')})"

    def start(self) -> None:
        self._connection = self.cleanup.enter_context(chdb.connect(str(self.folder)))
        self._connection.query("SET async_insert = 0")  # It would wait for other writers' rows.
        self._tables: list[str] = []

    def create(self) -> None:
        self._create("history", "MergeTree", order="host, ts" if self.keyed else "ts")
        if self.keyed:
            self._create("latest", "ReplacingMergeTree(ts)", order="host")
            self._connection.query("CREATE MATERIALIZED VIEW feed TO latest AS SELECT * FROM history")

    def _create(self, table: str, engine: str, order: str) -> None:
        columns = ", ".join(f"{field.name} {_column_type(field)}" for field in self.workload.schema)
        self._connection.query(
            f"CREATE TABLE {table} ({columns}) ENGINE = {engine} ORDER BY ({order}) "
            "SETTINGS fsync_after_insert = 1"
        )
        self._tables.append(table)

    def bulk(self, stream: bytes) -> None:
        with self._connection.send_insert("INSERT INTO history", "ArrowStream") as insert:
            insert.append(stream)
            insert.finish()

    def merge(self) -> None:
        for table in self._tables:
            self._connection.query(f"OPTIMIZE TABLE {table} FINAL")

    def query(self, sql: str) -> pa.Table:
        return self._connection.query_arrow_reader(sql).read_all()

    def disk_bytes(self) -> int:
        # The folder still holds the parts that merges replaced.
        return self.query("SELECT sum(bytes_on_disk) FROM system.parts WHERE active")[0][0].as_py()


def _column_type(field: pa.Field) -> str:
    name = f"Nullable({_TYPES[field.type]})" if field.nullable else _TYPES[field.type]
    return f"LowCardinality({name})" if field.name == "site" else name
