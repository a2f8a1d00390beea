"""Where the SQL that SQLAlchemy writes for a node differs from its default."""

import re
from typing import Any

from sqlalchemy import types
from sqlalchemy.sql import compiler

TABLE_OPTIONS = ("time", "host", "history", "latest")


class Identifiers(compiler.IdentifierPreparer):
    legal_characters = re.compile("(?!)")  # Quote all: quoted names ignore case too, and none is reserved.


class Statements(compiler.SQLCompiler):
    def limit_clause(self, select: Any, **kw: Any) -> str:
        clauses = {"LIMIT": select._limit_clause, "OFFSET": select._offset_clause}
        return "".join(f" {word} {self.process(n, **kw)}" for word, n in clauses.items() if n is not None)

    def visit_empty_set_expr(self, element_types: Any, **kw: Any) -> str:
        return f"SELECT {', '.join(['NULL'] * len(element_types))} WHERE false"

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        arguments = [self.process(side, **kw) for side in (binary.left, binary.right)]
        if flags := binary.modifiers["flags"]:
            arguments.append(self.render_literal_value(flags, types.String()))
        return f"regexp_matches({', '.join(arguments)})"

    def visit_not_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"NOT {self.visit_regexp_match_op_binary(binary, operator, **kw)}"


class Definitions(compiler.DDLCompiler):
    def post_create_table(self, table: Any) -> str:
        given = table.dialect_options["rgma"]
        options = [
            f"{name} = {self.sql_compiler.render_literal_value(given[name], types.String())}"
            for name in TABLE_OPTIONS
            if given[name] is not None
        ]
        return f" WITH ({', '.join(options)})" if options else ""


class Types(compiler.GenericTypeCompiler):
    def visit_FLOAT(self, type_: Any, **kw: Any) -> str:
        """In a CAST, FLOAT would be DuckDB's, of four bytes."""
        return "REAL" if type_.precision and type_.precision <= 24 else "DOUBLE"

    def visit_TIMESTAMP_NS(self, type_: Any, **kw: Any) -> str:
        return "TIMESTAMP_NS"

    def visit_CLOB(self, type_: Any, **kw: Any) -> str:
        return "TEXT"
