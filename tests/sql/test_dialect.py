"""Planning rewrites a query, and must not change what it means or what its columns are called."""

from random import Random

import duckdb
import pytest
from twins import Twins

QUERIES = [
    "SELECT c2 NOT BETWEEN 1 AND 2 = c0, NOT c0 IS NULL, -c5, - -c5, 2 ** 3 ** 2, 7 // 2, 7 / 2 FROM {t}",
    "SELECT 1.0, 1e0, 0.10, 1_000, -9223372036854775808, 99999999999999999999, 'a''b', e'\\n', $$?$$",
    "SELECT c9 LIKE 'a%', c9 NOT ILIKE 'A_' ESCAPE '!', c9 SIMILAR TO 'a.*', c9[1:2], c9.upper() FROM {t}",
    "SELECT c9 COLLATE nocase = 'a', trim(BOTH 'a' FROM c9), substring(c9 FROM 2), 'a' IN c9 FROM {t}",
    "SELECT extract(year FROM ts), ts + INTERVAL 90 MINUTE, time_bucket(INTERVAL 6 HOUR, ts) FROM {t}",
    "SELECT [x + 1 FOR x IN [c1::INT, 2] IF x > 0], list_transform([c1], lambda x: x // 2) FROM {t}",
    "SELECT {{'a': c1, 'b c': c9}}, MAP {{1: c1}}, ({{'a': c1}}).a, ('[1]'::JSON) ->> 0 FROM {t}",
    "SELECT TRY_CAST(c9 AS INT), c6::DECIMAL(12, 1), TRY(c9::INT), if(c0, 1, 2), nullif(c1, 0) FROM {t}",
    "SELECT * EXCLUDE (pad) REPLACE (c1 // 2 AS c1) RENAME (c2 AS two) FROM {t}",
    "SELECT max(COLUMNS('^c[12]$')), count(*) FILTER (c0), list(DISTINCT c1 ORDER BY c1 DESC) FROM {t}",
    "SELECT k0, k0, c1 AS K0 FROM {t}",
    'SELECT K0, {t}.C1, "c2" FROM {t}',
    "SELECT c1 AS k0 FROM {t} WHERE k0 = 1",
    "SELECT c1 AS alias FROM {t} WHERE alias = 1",
    "SELECT a FROM {t} x(a) WHERE a = 1",
    "SELECT k0 FROM {t} WHERE k0 = 1 AND k0 = 2",
    "SELECT k0 FROM {t} WHERE k0 = 1.0",
    "SELECT k0 FROM {t} WHERE k0 = '01'",
    "SELECT k0 FROM {t} WHERE k0 = 99999999999",
    "SELECT k0 FROM {t} WHERE k0 NOT IN (1, NULL)",
    "SELECT k0 FROM {t} WHERE NOT c0 = true AND c1 NOTNULL OR c0 IS NOT TRUE",
    "SELECT 1, 'a', k0 FROM {t} WHERE k0 = 1",
    "SELECT k0 FROM {t} WHERE c11 = DATE '2020-01-01' ORDER BY 1 LIMIT 2",
    "SELECT DISTINCT ON (c0) c0, k0 FROM {t} ORDER BY c0, k0 DESC",
    "SELECT c0, c8, grouping(c0, c8), count(*) FROM history({t}) GROUP BY CUBE (c0, c8)",
    "SELECT k0, lag(c1 IGNORE NULLS) OVER (ORDER BY k0), sum(c1) OVER "
    "(ORDER BY k0 ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW) FROM {t}",
    "SELECT quantile_disc(c2, 0.5), percentile_disc(0.25) WITHIN GROUP (ORDER BY c2 DESC) FROM {t}",
    "SELECT l.k0, h.ts FROM {t} l ASOF LEFT JOIN history({t}) h ON l.k0 = h.k0 AND l.ts > h.ts",
    "SELECT k0, n FROM {t} l, LATERAL (SELECT count(*) n FROM history({t}) h WHERE h.k0 = l.k0)",
    "SELECT count(*) FROM {t} NATURAL JOIN history({t})",
    "SELECT (SELECT max(k0) FROM {t}), EXISTS (FROM {t}), 3 > ALL (SELECT k0 FROM {t})",
    "FROM (SELECT (SELECT max(k0) FROM {t}))",
    "SELECT (SELECT (SELECT max(k0) FROM {t}))",
    "WITH c AS (SELECT (SELECT max(k0) FROM {t}) - 1) FROM c",
    "WITH {t} AS (SELECT k0 // 2 AS k0 FROM {t}) SELECT k0 FROM {t}",
    "SELECT k0, c0 FROM {t} UNION ALL BY NAME SELECT c1, k0 FROM {t}",
    "PIVOT (SELECT c8, c0, k0 FROM {t}) ON c0 IN (true, false) USING sum(k0)",
    "UNPIVOT (SELECT k0, c1, c2 FROM {t}) ON c1, c2",
    "SELECT k0, unnest([c1, c2]) FROM {t}",
    "SELECT * FROM range(3), generate_series(1, 2), unnest(['a']) WITH ORDINALITY",
    "SELECT repeat('ab', 2), lpad('a', 3, '.'), range(3), generate_series(5, 1, -2), repeat([1], 2)",
    "VALUES (1, 'a'), (2.5, NULL)",
    "TABLE {t}",
    "/* ; */ SELECT one: 1 -- ; ?",
]


@pytest.fixture(scope="module")
def table(node):
    table = Twins(node, duckdb.connect(), Random(0), "dialect", ("INTEGER",), "TIMESTAMP")
    table.insert()
    table.checkpoint()
    table.insert()
    return table


@pytest.mark.parametrize("sql", QUERIES)
def test_a_query_means_what_it_does_to_duckdb(table, sql):
    table.check(sql.format(t=table.name))
