"""Rows as XML.

XML 1.0 has no way to write most control characters. Text that holds one goes as the Base64 of its
UTF-8, in an element marked `encoding="base64"`.
"""

import re
from base64 import b64encode

import pyarrow as pa
import pyarrow.compute as pc
from lxml import etree

from rgma.bulk.buffers import contents
from rgma.bulk.cells import TEXT, Escapes, Part, enclosed, is_numeric, join, texts
from rgma.bulk.types import describe

XML_END = b"</rows></result>\n"

_FORBIDDEN = "[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\ufffe\uffff]"
_ESCAPES = Escapes({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})  # Parsers read a bare CR as LF.


def xml_header(schema: pa.Schema) -> bytes:
    columns = etree.Element("columns")
    for column in describe(schema):
        if any(re.search(_FORBIDDEN, text) for text in column.values()):
            column = {key: _base64(text) for key, text in column.items()} | {"encoding": "base64"}
        etree.SubElement(columns, "column", column)
    return b'<?xml version="1.0" encoding="UTF-8"?>\n<result>%s<rows>\n' % etree.tostring(columns)


def xml_rows(batch: pa.RecordBatch, schema: pa.Schema) -> memoryview:
    cells = (part for array, field in zip(batch.columns, schema, strict=True) for part in _cell(array, field))
    return contents(join(["<row>", *cells, "</row>\n"]))


def _cell(array: pa.Array, field: pa.Field) -> list[Part]:
    cells = texts(array, field)
    if is_numeric(array.type) or pa.types.is_temporal(array.type):
        return enclosed("<v>", cells, "</v>", "<n/>")
    parts = enclosed("<v>", _ESCAPES.apply(cells), "</v>", "<n/>")
    forbidden = pc.match_substring_regex(cells, _FORBIDDEN)
    if not forbidden.true_count:
        return parts
    encoded = [f'<v encoding="base64">{_base64(text)}</v>' for text in cells.filter(forbidden).to_pylist()]
    return [pc.replace_with_mask(join(parts), forbidden.fill_null(False), pa.array(encoded, TEXT))]


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
