"""Making a whole column of values fit, by the rule of `Column.coerce`."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from types import NoneType

import pyarrow as pa
import pyarrow.compute as pc

from rgma.bulk import cells
from rgma.bulk.buffers import views
from rgma.bulk.kernels import convert
from rgma.bulk.types import BINARIES, STRINGS, VIEWS, arrow_type
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.table import Column
from rgma.model.types import NUMBERS, Kind
from rgma.model.values import Instant

_FEW = 12  # Below this many values, starting a kernel costs more than it saves.
_MANY = 16_384  # Encoded rows share no file with plain ones, so short batches must all come out alike.
_LOSSLESS: dict[frozenset[type], pa.DataType] = {
    frozenset({str}): pa.string(),
    frozenset({bytes}): pa.binary(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),  # Arrow refuses an integer that it would round.
}


def coerce_values(values: Sequence[object], column: Column) -> pa.Array:
    """Python values as an array of the column's type, or an error that names the first misfit."""
    if len(values) >= _FEW:
        array = _lift(values, column)
        if array is not None and (fitted := _all_at_once(array, column)) is not None:
            return fitted
    return _one_by_one(values, column)


def coerce_texts(texts: Sequence[str | None], column: Column) -> pa.Array:
    """The same, sparing the look at each value's type."""
    fitted = _all_at_once(pa.array(texts, pa.string()), column)
    return _one_by_one(texts, column) if fitted is None else fitted


def coerce_array(array: pa.Array | pa.ChunkedArray, column: Column) -> pa.Array:
    """The same for Arrow data, which need not be trusted."""
    if isinstance(array, pa.ChunkedArray):
        return _coerce_chunks(array.chunks, column)
    check_type(array.type, column)
    _validate(array, column)
    try:
        array = _plain(array)
    except pa.ArrowException as error:
        raise PermanentError("invalid_data", f"Column {column.name} cannot be unpacked: {error}.") from None
    fitted = _all_at_once(array, column)
    return _one_by_one(_python_values(array, column), column) if fitted is None else fitted


def coerce_encoded(array: pa.Array, column: Column) -> pa.Array:
    """The same, but text in a small dictionary stays there, so each distinct value is judged once."""
    if (
        isinstance(array, pa.DictionaryArray)
        and len(array) >= _MANY
        and array.type.value_type == arrow_type(column.type) == pa.string()
        and not (array.dictionary.null_count or (column.not_null and array.null_count))
        and not _fault(array)
        and array.dictionary.nbytes <= len(array)
    ):
        words = convert(array.dictionary, column.type)
        if words is not None and words.equals(array.dictionary):
            return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), words, safe=False)
    return coerce_array(array, column)


def check_type(arrow: pa.DataType, column: Column) -> None:
    """Refuse a type whose values no column can hold."""
    inner = arrow.storage_type if isinstance(arrow, pa.BaseExtensionType) else arrow
    if isinstance(inner, pa.DictionaryType | pa.RunEndEncodedType):
        inner = inner.value_type
    if (
        isinstance(inner, pa.DictionaryType | pa.DurationType | pa.BaseExtensionType)
        or pa.types.is_nested(inner)
        or pa.types.is_interval(inner)
    ):
        message = f"Values of type {arrow!s:.80} do not fit column {column.name} {column.type}."
        raise PermanentError("invalid_value", message)


def _lift(values: Sequence[object], column: Column) -> pa.Array | None:
    """The values in Arrow as they are, if one type holds them all."""
    types = frozenset(map(type, values)) - {NoneType}
    if not types:
        return pa.nulls(len(values))
    with suppress(ValueError, OverflowError):
        if (arrow := _LOSSLESS.get(types)) is not None:
            return pa.array(values, arrow)
        if column.type.kind in NUMBERS and types <= {int, float, Decimal, str}:
            return pa.array([None if value is None else str(value) for value in values], pa.string())
    return None


def _all_at_once(array: pa.Array, column: Column) -> pa.Array | None:
    if column.not_null and array.null_count:
        return None
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type(column.type))
    return convert(array, column.type)


def _one_by_one(values: Sequence[object], column: Column) -> pa.Array:
    return pa.array(list(map(column.coerce, values, range(len(values)))), arrow_type(column.type))


def _coerce_chunks(chunks: list[pa.Array], column: Column) -> pa.Array:
    fitted: list[pa.Array] = []
    try:
        for chunk in chunks:
            fitted.append(coerce_array(chunk, column))
    except RgmaError as error:
        raise error.shifted(sum(map(len, fitted))) from None
    return (
        fitted[0] if len(fitted) == 1 else pa.chunked_array(fitted, arrow_type(column.type)).combine_chunks()
    )


def _fault(array: pa.Array, full: bool = True) -> str | None:
    try:
        array.validate(full=full)
    except pa.ArrowException as error:
        return str(error)
    return None


def _validate(array: pa.Array, column: Column) -> None:
    if (fault := _fault(array)) is None:
        return
    row = None
    if not _fault(array, full=False) and not _fault(array[:0]):
        row = bisect_left(range(len(array) - 1), True, key=lambda last: bool(_fault(array[: last + 1])))
    cause = "text that is not UTF-8" if "UTF8" in fault else f"invalid Arrow data: {fault:.200}"
    raise PermanentError("invalid_data", f"Column {column.name} has {cause}.", row)


def _plain(array: pa.Array) -> pa.Array:
    """The same values in the simplest of Arrow's layouts."""
    arrow = array.type
    if isinstance(arrow, pa.UuidType):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    if isinstance(arrow, pa.BaseExtensionType):
        return _plain(array.storage)
    if isinstance(arrow, pa.DictionaryType):
        return _plain(array.dictionary).take(array.indices)
    if isinstance(arrow, pa.RunEndEncodedType):
        return _plain(pc.run_end_decode(array))
    if arrow == pa.string() or arrow == pa.binary():
        return array
    if arrow in VIEWS and array.null_count:  # Arrow's cast trusts the views of NULLs, and can crash.
        buffers = [array.is_valid().buffers()[1], pa.py_buffer(views(array)), *array.buffers()[2:]]
        array = pa.Array.from_buffers(arrow, len(array), buffers)
    if arrow in STRINGS or arrow in BINARIES or pa.types.is_fixed_size_binary(arrow):
        # Copied first, since a slice of a large array may have offsets past 32 bits.
        compact = pa.concat_arrays([array]) if array.offset else array
        return compact.cast(pa.string() if arrow in STRINGS else pa.binary())
    return array.cast(pa.float64()) if arrow == pa.float16() else array


def _python_values(array: pa.Array, column: Column) -> Sequence[object]:
    """Values for the model to judge. `datetime` would lose nanoseconds and far years."""
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return [text and Instant(text) for text in cells.texts(array, pa.field("", array.type)).to_pylist()]
    if array.type == pa.time64("ns"):
        is_time = column.type.kind is Kind.TIME
        array = array.cast(pa.string()) if is_time else array.cast(pa.time64("us"), safe=False)
    values: list[object] = array.to_pylist()
    return values
