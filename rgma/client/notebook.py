"""A result as a table in a notebook."""

from collections.abc import Iterable
from html import escape

import pyarrow as pa

from rgma.bulk.cells import is_numeric, texts
from rgma.bulk.types import sql_type

_ROWS_SHOWN = 50
_LONGEST_CELL = 500
# Notebooks would otherwise typeset what lies between two dollar signs.
_TABLE = '<table class="tex2jax_ignore mathjax_ignore">'


def html_table(rows: pa.Table, caveat: str) -> str:
    shown = rows.slice(0, _ROWS_SHOWN)
    columns = [list(_cells(field, column)) for field, column in zip(shown.schema, shown.columns, strict=True)]
    head = "".join(
        f"<th>{escape(field.name)}<br><small>{escape(sql_type(field))}</small></th>" for field in rows.schema
    )
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True))
    count = f"{len(rows):,} row{'s' * (len(rows) != 1)}."
    count = count if len(shown) == len(rows) else f"The first {len(shown)} of {count}"
    note = f" <strong>{escape(caveat)}</strong>" if caveat else ""
    caption = f'<caption style="caption-side: bottom; text-align: left">{count}{note}</caption>'
    return f"{_TABLE}{caption}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cells(field: pa.Field, column: pa.ChunkedArray) -> Iterable[str]:
    style = f"text-align: {'right' if is_numeric(field.type) else 'left'}; white-space: pre-wrap"
    for text in (text for chunk in column.chunks for text in texts(chunk, field).to_pylist()):
        cell = (
            "<i>NULL</i>"
            if text is None
            else escape(text[:_LONGEST_CELL]) + "…" * (len(text) > _LONGEST_CELL)
        )
        yield f'<td style="{style}">{cell}</td>'
