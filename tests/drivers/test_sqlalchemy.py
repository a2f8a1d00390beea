"""SQLAlchemy, and pandas through it."""

from datetime import date, time
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy import orm


@pytest.fixture(scope="module")
def engine(node):
    engine = sa.create_engine(node.url.replace("http://", f"rgma://:{node.token}@") + "?timeout=30")
    yield engine
    engine.dispose()


@pytest.mark.parametrize("method", [None, "multi"])
def test_a_frame_comes_back_as_it_went(engine, name, method):
    frame = pd.DataFrame(
        {
            "select": ["a'%s?", None, ":b"],
            "Big": [2**53 + 1, 0, -1],
            "load": [0.1, None, 3.0],
            "up": [True, False, True],
            "at": pd.to_datetime(["2027-01-02 03:04:05.000006", None, "1999-01-01 00:00:00.000000"]),
        }
    )
    assert frame.to_sql(name, engine, method=method) == 3
    pd.testing.assert_frame_equal(pd.read_sql(name, engine, index_col="index").rename_axis(None), frame)
    with pytest.raises(ValueError, match="already exists"):
        frame.to_sql(name, engine)
    for if_exists, count in [("append", 6), ("delete_rows", 3), ("replace", 3)]:
        frame.to_sql(name, engine, if_exists=if_exists, method=method)
        assert pd.read_sql(f"SELECT count(*) AS n FROM {name}", engine)["n"][0] == count
    named = sa.text(f"SELECT Big FROM {name} WHERE load < :most")
    assert pd.read_sql(named, engine, params={"most": 1})["Big"].tolist() == [2**53 + 1]
    assert [
        len(part) for part in pd.read_sql(f"FROM {name} WHERE ?", engine, params=(True,), chunksize=2)
    ] == [2, 1]


def test_reflection(node, engine, name):
    node.sql(
        f"""-- Readings.
        CREATE TABLE {name} (
          site VARCHAR(8), -- Where.
          id INTEGER, cost DECIMAL(9, 2) NOT NULL, r REAL, day DATE, t TIME, raw BLOB, ns TIMESTAMP_NS,
          PRIMARY KEY (id, site)) WITH (history = '7 days')"""
    )
    node.sql(f"CREATE INDEX {name}_i ON {name} (day, r)")
    node.sql(f"CREATE VIEW {name}_v AS SELECT site, list(id) AS ids FROM {name} GROUP BY site")
    table, inspector = sa.Table(name.upper(), sa.MetaData(), autoload_with=engine), sa.inspect(engine)
    types = ["VARCHAR(8)", "INTEGER", "DECIMAL(9, 2)", "REAL", "DATE", "TIME", "BLOB", "TIMESTAMP_NS"]
    assert [column.type.compile(engine.dialect) for column in table.c] == types
    assert table.primary_key.columns.keys() == ["id", "site"]
    assert (table.comment, table.c.site.comment, table.c.cost.nullable) == ("Readings.", "Where.", False)
    assert table.kwargs["rgma_history"] == "7 days"
    assert [index.columns.keys() for index in table.indexes] == [["day", "r"]]
    assert name in inspector.get_table_names() and f"{name}_v" in inspector.get_view_names()
    assert "GROUP BY site" in inspector.get_view_definition(f"{name}_v")
    assert "nodes" in inspector.get_table_names("rgma") and "rgma" in inspector.get_schema_names()
    assert inspector.has_table(f"{name}_V") and not inspector.has_table(name, "nowhere")
    assert not inspector.has_table('SELECT"a.b"')
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("nowhere")

    row = ("RAL", 1, Decimal("1.25"), 0.5, date(2027, 1, 2), time(3, 4), b"\0\xff", None)
    with engine.begin() as connection:
        connection.execute(table.insert().values(row))
        assert connection.execute(table.select()).all() == [row]
    assert pd.read_sql_table(f"{name}_v", engine).to_dict("records") == [{"site": "RAL", "ids": [1]}]


def test_the_orm_and_expressions(engine, name):
    class Base(orm.DeclarativeBase):
        pass

    class Host(Base):
        __tablename__ = name
        __table_args__ = ({"rgma_latest": "1 hour"},)
        host: orm.Mapped[str] = orm.mapped_column(primary_key=True)
        jobs: orm.Mapped[int]

    Base.metadata.create_all(engine)
    assert sa.inspect(engine).get_table_options(name) == {"rgma_latest": "1 hour"}
    with orm.Session(engine) as session:
        session.add_all(Host(host=f"n{jobs}", jobs=jobs) for jobs in range(4))
        session.commit()
        session.delete(session.get(Host, "n0"))
        hosts = sa.select(Host.host).order_by(Host.host)
        for query, wanted in [
            (hosts.offset(1), ["n2", "n3"]),
            (hosts.limit(1), ["n1"]),
            (hosts.where(Host.jobs.in_([])), []),
            (hosts.where(Host.host.not_in([]), Host.jobs.in_([1, 3])), ["n1", "n3"]),
            (hosts.where(Host.jobs / 2 == 1.5), ["n3"]),
            (hosts.where(Host.jobs // 2 == 1), ["n2", "n3"]),
            (hosts.where(Host.host.regexp_match("N[12]", "i"), ~Host.host.endswith("1")), ["n2"]),
            (sa.select(sa.cast(sa.literal("0.1"), sa.Float)), [0.1]),
        ]:
            assert session.scalars(query).all() == wanted, query
    Base.metadata.drop_all(engine)
    assert not sa.inspect(engine).has_table(name)


def test_a_url_with_an_unknown_option_is_refused():
    with pytest.raises(sa.exc.ArgumentError, match="no option 'partal'"):
        sa.create_engine("rgma://?partal=true")
