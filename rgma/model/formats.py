"""The wire formats and their media types."""

from enum import StrEnum


class Format(StrEnum):
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    XML = "xml"
    ARROW = "arrow"
    PARQUET = "parquet"
    SSE = "sse"

    @property
    def media_type(self) -> str:
        return _MEDIA_TYPES[self][0]


_MEDIA_TYPES = {
    Format.JSON: ["application/json"],
    Format.JSONL: [
        "application/x-ndjson",
        "application/jsonl",
        "application/x-jsonlines",
        "application/ndjson",
    ],
    Format.CSV: ["text/csv", "application/csv"],
    Format.XML: ["application/xml", "text/xml"],
    Format.ARROW: ["application/vnd.apache.arrow.stream", "application/vnd.apache.arrow.file"],
    Format.PARQUET: ["application/vnd.apache.parquet", "application/x-parquet", "application/parquet"],
    Format.SSE: ["text/event-stream"],
}
BY_MEDIA_TYPE = {name: format for format, names in _MEDIA_TYPES.items() for name in names}
