"""Reading CSV. Arrow splits the cells; each is then text, which its column coerces.

Arrow forgives bad quoting, and so can swallow rows without a word. The grammar here refuses that
first, and finds the line that a row is on.
"""

import codecs
import csv
import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from rgma.bulk.coerce import coerce_array
from rgma.bulk.formulas import restored
from rgma.bulk.lines import Block, blocks, malformed, on_line, skip_mark
from rgma.model.errors import PermanentError, RgmaError, quoted
from rgma.model.table import Column, Table
from rgma.model.types import TEXTS, Kind

_DELIMITERS = ",;\t"
_LONGEST_HEADER = 1 << 17
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
_HEADER = re.compile(rb'(?:[ \t,;]*+[\r\n])*+((?:[^"\r\n]++|%s)++)(?:\r\n?|\n|\Z)' % _QUOTED)


def read_csv(source: pa.NativeFile, table: Table, limit: int) -> Iterator[pa.RecordBatch]:
    start = skip_mark(source)
    top = Block(source.read(_LONGEST_HEADER), 1)
    if (header := _HEADER.match(top.text)) is None:
        raise PermanentError("invalid_data", "The CSV has no header. Its first line must name the columns.")
    delimiter, columns = _header(header[1], top.line_at(header.start(1)), table)
    is_spaced = header[1].count(f"{delimiter} ".encode()) == len(columns) - 1 > 0
    reader = _Reader(delimiter, columns, is_spaced)
    source.seek(start + header.end())
    yield from map(reader.read, blocks(source, limit, top.line_at(header.end()), reader.whole_rows))


def _header(line: bytes, number: int, table: Table) -> tuple[str, list[Column | None]]:
    """The delimiter, and each cell's column. Spreadsheets add cells with no name."""
    try:
        text = line.decode()
        readings = {d: next(csv.reader([text], delimiter=d, skipinitialspace=True)) for d in _DELIMITERS}
    except (UnicodeDecodeError, csv.Error):
        raise malformed(number, "is not a header in UTF-8") from None

    def merit(delimiter: str) -> tuple[int, int]:
        names = readings[delimiter]
        return sum(name.strip().lower() in table.by_name for name in names), len(names)

    delimiter = max(_DELIMITERS, key=merit)
    names = [name if name.lower() in table.by_name else name.strip() for name in readings[delimiter]]
    names = restored(pa.array(names, pa.string())).to_pylist()
    if not any(names):
        raise malformed(number, "must name the columns")
    try:
        columns = iter(table.writable(filter(None, names)))
    except RgmaError as error:
        raise PermanentError(error.code, f"{error.message} Line {number} is read as the header.") from None
    return delimiter, [next(columns) if name else None for name in names]


class _Reader:
    def __init__(self, delimiter: str, columns: list[Column | None], is_spaced: bool) -> None:
        """`is_spaced` says that the header has a space after each delimiter, so the rows may too."""
        self._is_spaced = is_spaced
        self._delimiter = delimiter
        self._columns = columns
        self._skips_blank_lines = len(columns) > 1  # With one column, a blank line is a NULL.
        # A quote opens a cell, or is a letter within one (5" disk). After a space alone, it could be either.
        edge = delimiter.encode() + rb"\r\n"
        self._opening = re.compile(rb'(?<![^%s])"' % edge)
        part = rb'[^"\r\n]++|(?<![^%s])%s(?=[%s])|(?<=[^%s])(?<![%s] )"' % (edge, _QUOTED, edge, edge, edge)
        self._row_start = re.compile(rb"(?:%s)*+" % part)
        self._row = re.compile(rb"((?:%s)*+)(?:\r\n?|\n)" % part)
        self._rows = re.compile(rb"(?:(?:%s)*+[\r\n])*+" % part)
        self._padding = re.compile(
            rb"((?<![^%s])%s)|(?<![^\r\n]) ++(?=[\r\n])" % (edge, _QUOTED)
            + (rb'|(?<=%s) ++(?!")' % delimiter.encode() if is_spaced else b"")
        )
        self._needs_a_value = any(column and column.not_null for column in columns)
        self._empty_cells = re.compile(
            rb"((?<![^%s])%s)|(?<![^\r\n])%s++(?=[\r\n])" % (edge, _QUOTED, delimiter.encode())
        )

    def whole_rows(self, block: Block) -> int:
        text = block.text
        if b'"' not in text:
            return len(text)
        if end := _end(self._rows, text):
            return end
        stop = _end(self._row_start, text)
        if self._opening.match(text, stop) and not re.compile(_QUOTED).match(text, stop):
            return 0  # The closing quote may be in the next block.
        cause = (
            'has a misplaced quote. Quote a whole cell, with no spaces around it, and write "" for one inside'
        )
        raise malformed(block.line_at(stop), cause, 0)

    def read(self, block: Block) -> pa.RecordBatch:
        block = self._without_padding(block)
        try:
            return self._batch(block)
        except RgmaError:
            # A spreadsheet saves a blank line as ",,,". Where that is no row it fails, so only then look.
            if not (self._needs_a_value and self._skips_blank_lines):
                raise
            if (text := self._empty_cells.sub(rb"\1", block.text)) == block.text:
                raise
        return self._batch(Block(text, block.line))

    def _batch(self, block: Block) -> pa.RecordBatch:
        cells = self._split(block)
        try:
            arrays = {}
            for texts, column in zip(cells.columns, self._columns, strict=True):
                if column is None:
                    _require_empty(texts)
                else:
                    arrays[column.slot] = coerce_array(_blank_as_null(texts, column), column)
        except RgmaError as error:
            raise on_line(self._line_of(error.row or 0, block), error) from None
        return pa.RecordBatch.from_pydict(arrays)

    def _without_padding(self, block: Block) -> Block:
        """Drop the spaces that belong to no cell. Quoted cells match too, only to be put back."""
        text = block.text
        if self._is_spaced or (self._skips_blank_lines and (text.startswith(b" ") or b"\n " in text)):
            return Block(self._padding.sub(rb"\1", text), block.line)
        return block

    def _split(self, block: Block) -> pa.Table:
        names = [str(number) for number in range(len(self._columns))]
        text = codecs.BOM_UTF8 + block.text  # Arrow drops one mark, which must not be a cell's own.
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(text),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=self._skips_blank_lines,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    check_utf8=False,  # Coercion does, and names the row.
                ),
            )
        except pa.ArrowInvalid as error:
            if (found := re.search(r"Row #(\d+): Expected \d+ columns, got (\d+)", str(error))) is None:
                raise
            row = int(found[1]) - 1
            cause = f"has {found[2]} cell{'s' * (found[2] != '1')}, and the header has {len(names)}"
            raise malformed(self._line_of(row, block), cause, row) from None

    def _line_of(self, row: int, block: Block) -> int:
        rows = (found for found in self._row.finditer(block.text) if found[1] or not self._skips_blank_lines)
        return block.line_at(next(islice(rows, row, None)).start())


def _end(pattern: re.Pattern[bytes], text: bytes) -> int:
    return found.end() if (found := pattern.match(text)) else 0


def _blank_as_null(texts: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    """Some programs quote every cell. Where empty text is no value, `""` can only mean NULL."""
    if column.type.kind in TEXTS or column.type.kind is Kind.BLOB:
        return restored(texts)
    sizes = pc.binary_length(texts)
    return pc.if_else(sizes.cast(pa.bool_()), texts, None) if pc.min(sizes).as_py() == 0 else texts


def _require_empty(texts: pa.ChunkedArray) -> None:
    for row, cell in enumerate(texts.cast(pa.binary()).to_pylist()):
        if cell:
            value = quoted(cell.decode(errors="replace"))
            raise PermanentError(
                "invalid_data", f"{value} is in a column that the header does not name.", row
            )
