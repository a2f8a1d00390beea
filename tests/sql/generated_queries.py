"""Random queries over a table, each with one right answer."""

from twins import NUMBERS

WHOLE = {"SMALLINT", "INTEGER", "BIGINT"}


class Queries:
    def __init__(self, table, names=None):
        self.table, self.random, self.check = table, table.random, table.check
        self.names = names or table.columns
        self.latest, self.history = table.name, f"history({table.name})"

    def every_row(self):
        self.check(f"SELECT * FROM {self.latest}", signed_zeros=True)
        self.check(f"SELECT * FROM {self.history}", signed_zeros=True)

    def check_all(self):
        self.every_row()
        self.look_up()
        self.filter()
        kinds = [self.project, self.aggregate, self.join, self.window, self.subquery, self.cte, self.combine]
        for kind in self.random.sample([*kinds, self.top], 4):
            kind()

    def source(self):
        return self.random.choice([self.latest, self.history])

    def column(self, types=None):
        return self.random.choice([c for c in self.names if not types or self.table.types[c] in types])

    def columns(self, count=3):
        return self.random.sample(self.names, count)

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


class SplitQueries(Queries):
    """Adds those that nodes can reduce, or be pruned from."""

    def check_some(self, count):
        self.every_row()
        kinds = [self.look_up, self.filter, self.project, self.aggregate, self.join, self.window]
        kinds += [self.subquery, self.cte, self.combine, self.top, self.holistic]
        kinds += [self.grouped, self.spread, self.distinct, self.page, self.outer_join] * 3
        for kind in self.random.sample(kinds, count):
            kind()

    def where(self, prefix=""):
        """Often on the columns that producers and archives name."""
        column = self.random.choice([*self.table.key[:1], *self.table.kept[:1]])
        near = f"{prefix}{column} {self.random.choice(['=', '<', '>='])} {self.table.literal(column)}"
        return self.random.choice(["true", near, near, f"{near} AND {self.condition(prefix, 1)}"])

    def exact_aggregates(self):
        a, b, _ = self.columns()
        number, whole = self.column(NUMBERS), self.column(WHOLE)
        calls = ["count(*)", f"count({a})", f"min({a})", f"max({b})", f"sum({number})", f"bit_xor({whole})"]
        calls += [f"count_if({self.condition()})", f"bool_and({self.condition()})"]
        calls += [f"arg_max({a}, (hash({a}, {b}) >> 1)::BIGINT)"]
        calls += [f"arg_min({b}, if({a} IS NULL, NULL, (hash({b}) >> 1)::BIGINT))"]
        return [self.filtered(call) for call in self.random.sample(calls, 4)]

    def filtered(self, call):
        return f"{call} FILTER ({self.condition()})" if self.random.random() < 0.3 else call

    def grouping(self, *, sets=True):
        """A select list and its GROUP BY."""
        a, b, _ = self.columns()
        test = f"({self.condition()})"
        return self.random.choice(
            [
                (a, a),
                (f"{a}, {b}", "ALL"),
                (f"{test} AS e, {a}", "e, 2"),
                (f"hash({a}) % 3 AS e", f"hash({a}) % 3"),
                (f"{a} IS NULL AS e, {test} AS f", "ALL"),
                ("'all' AS e", "()"),
                *[(f"{a}, {b}, grouping({a}, {b})", f"ROLLUP ({a}, {b})")] * sets,
            ]
        )

    def grouped(self):
        items, groups = self.grouping()
        calls = [*self.exact_aggregates(), self.filtered(f"count(DISTINCT {self.column()})")]
        having = self.random.choice(["true", "count(*) > 2", f"count({self.column()}) < 9"])
        self.check(
            f"SELECT {items}, {', '.join(self.random.sample(calls, 3))} FROM {self.source()} "
            f"WHERE {self.where()} GROUP BY {groups} HAVING {having}"
        )

    def rounded_aggregates(self):
        functions = ["var_pop", "var_samp", "stddev_pop", "stddev_samp"]
        return [
            self.filtered(f"avg({self.column(NUMBERS)})"),
            self.filtered(f"{self.random.choice(functions)}({self.column(NUMBERS)})"),
        ]

    def spread(self):
        items, groups = self.grouping()
        self.check(
            f"SELECT {items}, {', '.join(self.rounded_aggregates())} FROM {self.source()} "
            f"WHERE {self.where()} GROUP BY {groups}",
            rounded=2,
        )

    def roll_up(self):
        """The SELECT of one. Its last two columns are rounded."""
        items, groups = self.grouping(sets=False)
        calls = [*self.exact_aggregates(), *self.rounded_aggregates()]
        named = ", ".join(f"{call} AS v{number}" for number, call in enumerate(calls))
        return f"SELECT {items}, {named} FROM {self.latest} WHERE {self.where()} GROUP BY {groups}"

    def holistic(self):
        a, b, _ = self.columns()
        self.check(
            f"SELECT {a}, quantile_disc({b}, 0.3), median({self.column(WHOLE)}), "
            f"count(*) FROM {self.source()} WHERE {self.where()} GROUP BY ALL"
        )

    def distinct(self):
        a, b, _ = self.columns()
        self.check(
            f"SELECT DISTINCT {a}, {b} > ? AS e FROM {self.source()} WHERE {self.where()} "
            f"ORDER BY {self.random.choice(['ALL', 'e DESC, 1'])} LIMIT 7 OFFSET 1",
            [self.parameter(b)],
            ordered=True,
        )

    def page(self):
        a, b, _ = self.columns()
        first, second = (self.random.choice(["", "DESC", "NULLS FIRST"]) for _ in range(2))
        self.check(
            f"SELECT {a} AS {b}, {b} AS other FROM {self.source()} WHERE {self.where()} "
            f"ORDER BY {b} {first}, 2 {second} LIMIT ? OFFSET ?",
            [self.random.choice([1, 4, 20]), self.random.choice([0, 2, 9])],
            ordered=True,
        )

    def outer_join(self):
        on, kind = self.column(), self.random.choice(["LEFT", "RIGHT", "FULL"])
        side = self.random.choice("lr")
        where = self.random.choice(
            [self.where(f"{side}."), f"{side}.{on} IS NULL", self.condition(f"{side}.")]
        )
        self.check(
            f"SELECT l.{self.column()}, r.{self.column()}, count(*) FROM {self.source()} l "
            f"{kind} JOIN {self.source()} r ON l.{on} = r.{on} AND {self.where('r.')} "
            f"WHERE {where} GROUP BY ALL"
        )
