"""Random queries over a table, each with one right answer."""

from twins import NUMBERS


class Queries:
    def __init__(self, table):
        self.table, self.random, self.check = table, table.random, table.check
        self.latest, self.history = table.name, f"history({table.name})"

    def check_all(self):
        self.check(f"SELECT * FROM {self.latest}", signed_zeros=True)
        self.check(f"SELECT * FROM {self.history}", signed_zeros=True)
        self.look_up()
        self.filter()
        kinds = [self.project, self.aggregate, self.join, self.window, self.subquery, self.cte, self.combine]
        for kind in self.random.sample([*kinds, self.top], 4):
            kind()

    def source(self):
        return self.random.choice([self.latest, self.history])

    def column(self, types=None):
        return self.random.choice(
            [c for c in self.table.columns if not types or self.table.types[c] in types]
        )

    def columns(self, count=3):
        return self.random.sample(self.table.columns, count)

    def condition(self, prefix="", depth=2):
        if depth and self.random.random() < 0.5:
            left, right = self.condition(prefix, depth - 1), self.condition(prefix, depth - 1)
            return self.random.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
        column = self.random.choice([self.column(), *self.table.fixed[:1], self.column()])
        a, b = self.table.literal(column), self.table.literal(column)
        tests = [f"{op} {a}" for op in ("=", "<>", "<", "<=", ">", ">=")]
        tests += [f"IN ({a}, {b})", f"NOT IN ({a}, {b})", f"BETWEEN {a} AND {b}", "IS NULL", "IS NOT NULL"]
        return f"{prefix}{column} {self.random.choice([*tests, f'IS DISTINCT FROM {a}'])}"

    def look_up(self):
        key = self.table.key or [self.column()]
        for source in (self.latest, self.latest, self.history):
            select = f"SELECT {self.random.choice(['*', ', '.join(self.columns())])} FROM {source} WHERE "
            more = self.random.choice(["", "", f" AND {self.condition()}"])
            self.check(select + " AND ".join(f"{c} = {self.table.literal(c)}" for c in key) + more)
            self.check(select + " AND ".join(f"{c} = ?" for c in key), [self.parameter(c) for c in key])

    def parameter(self, column):
        text, type = self.table.value(column), self.table.types[column]
        return (
            int(text) if "INT" in type else float(text) if type == "DOUBLE" and text[-1].isdigit() else text
        )

    def filter(self):
        for source in (self.latest, self.latest, self.history):
            self.check(f"SELECT {', '.join(self.columns())} FROM {source} WHERE {self.condition()}")

    def project(self):
        a, b, c = self.columns()
        self.check(
            f"SELECT {a.upper()}, {b} AS renamed, {c} IS NULL, {self.column(NUMBERS)}::DOUBLE * 2, "
            f"CASE WHEN {self.condition()} THEN {a} END, coalesce({b}, {self.table.literal(b)}) = {b} "
            f"FROM {self.source()} x WHERE {self.condition('x.')}"
        )

    def aggregate(self):
        a, b, c = self.columns()
        items = f"count(*), count({a}), count(DISTINCT {b}), min({a}), max({b}), sum({self.column(NUMBERS)})"
        self.check(f"SELECT {items} FROM {self.source()} WHERE {self.condition()}")
        self.check(f"SELECT {c}, {items} FROM {self.source()} GROUP BY {c} HAVING count(*) > 1")
        self.check(f"SELECT count(*) FROM {self.source()}")

    def join(self):
        on = self.table.key or [self.column()]
        kind, (a, b, c) = self.random.choice(["", "LEFT", "RIGHT", "FULL"]), self.columns()
        self.check(
            f"SELECT l.{a}, h.{b}, count(*), max(h.{c}) FROM {self.latest} l {kind} JOIN {self.history} h "
            f"ON {' AND '.join(f'l.{k} = h.{k}' for k in on)} WHERE {self.condition('h.')} GROUP BY ALL"
        )
        kind = self.random.choice(["SEMI", "ANTI"])
        self.check(f"SELECT {a}, {b} FROM {self.history} h {kind} JOIN {self.latest} l USING ({a}, {c})")

    def window(self):
        a, b, c = self.columns()
        self.check(
            f"SELECT {a}, rank() OVER w, count({c}) OVER w FROM {self.source()} "
            f"WINDOW w AS (PARTITION BY {a} ORDER BY {b}) QUALIFY dense_rank() OVER w < 4"
        )

    def subquery(self):
        a, b, c = self.columns()
        self.check(
            f"SELECT {a}, (SELECT count(*) FROM {self.history} i WHERE i.{b} = o.{b}) AS n "
            f"FROM {self.latest} o WHERE {c} IN (SELECT {c} FROM {self.source()} WHERE {self.condition()})"
        )

    def cte(self):
        a, b, _ = self.columns()
        self.check(
            f"WITH c AS (SELECT {a}, {b} FROM {self.source()} WHERE {self.condition()}), "
            f"d AS (SELECT DISTINCT {a} FROM c) SELECT {a}, count({b}) FROM c JOIN d USING ({a}) GROUP BY 1"
        )

    def combine(self):
        columns = ", ".join(self.columns(2))
        operation = self.random.choice(["UNION", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT"])
        self.check(
            f"SELECT {columns} FROM {self.history} WHERE {self.condition()} {operation} "
            f"SELECT {columns} FROM {self.source()} WHERE {self.condition()}"
        )

    def top(self):
        columns = self.columns()
        order = ", ".join(c + self.random.choice(["", " DESC", " NULLS FIRST"]) for c in columns)
        limit = f"LIMIT {self.random.choice([1, 5, 30])} OFFSET {self.random.choice([0, 3])}"
        self.check(f"SELECT {', '.join(columns)} FROM {self.source()} ORDER BY {order} {limit}", ordered=True)
