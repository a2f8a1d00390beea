"""The words that the prompt colours and completes."""

from functools import cache
from importlib.resources import files

# These must be quoted to serve as names.
RESERVED = frozenset(
    """ALL AND ANY AS ASC ASOF BETWEEN BY CASE CAST COLUMN CREATE CROSS DEFAULT DESC DESCRIBE DISTINCT ELSE
    END EXCEPT FALSE FOR FROM FULL GROUP HAVING ILIKE IN INNER INTERSECT INTO IS JOIN LEFT LIKE LIMIT NOT
    NULL OFFSET ON OR ORDER OUTER PIVOT PRIMARY QUALIFY RIGHT SELECT SHOW SUMMARIZE TABLE THEN TO TRUE
    UNION UNPIVOT USING WHEN WHERE WINDOW WITH""".split()  # noqa: SIM905
)
KEYWORDS = RESERVED | frozenset(
    """ADD ALTER ANALYZE ARCHIVE BIGINT BLOB BOOLEAN CHECKPOINT DATE DECIMAL DELETE DOUBLE DROP EXCLUDE EXISTS
    EXPLAIN FILTER GRANT IF INDEX INSERT INTEGER INTERVAL KEY MATERIALIZED OVER PARTITION REAL REVOKE SCHEMA
    SMALLINT SUBSCRIBE TABLES TEXT TIMESTAMP VALUES VARCHAR VIEW WATCH""".split()  # noqa: SIM905
)


@cache
def functions() -> list[str]:
    """Read from the node's own list, since importing its module would load DuckDB."""
    words = (files("rgma") / "language" / "functions.txt").read_text().split()
    return sorted({word for word in words if word.isidentifier()})
