"""Protocol Buffers by field number. Unlike the library, it leaves a batch's megabytes where they lie."""

from typing import TypeAlias

from rgma.model.errors import PermanentError

Bytes: TypeAlias = bytes | memoryview
Fields: TypeAlias = dict[int, int | str | Bytes]

_NUMBER, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MOST_FIELDS = 4096
_SQL_TYPES = "type.googleapis.com/arrow.flight.protocol.sql."


class Message:
    """A field that is left out reads as zero or empty."""

    def __init__(self, data: Bytes) -> None:
        self._numbers: dict[int, list[int]] = {}
        self._bytes: dict[int, list[memoryview]] = {}
        rest = memoryview(data)
        for _ in range(_MOST_FIELDS):
            if not rest:
                return
            tag, rest = _read_number(rest)
            field, kind = tag >> 3, tag & 7
            size, rest = (_FIXED_SIZES[kind], rest) if kind in _FIXED_SIZES else _read_number(rest)
            if kind == _NUMBER:
                self._numbers.setdefault(field, []).append(size)
            elif size <= len(rest) and (kind == _BYTES or kind in _FIXED_SIZES):
                self._bytes.setdefault(field, []).append(rest[:size])
                rest = rest[size:]
            else:
                break
        raise _malformed()

    def __contains__(self, field: int) -> bool:
        return field in self._bytes or field in self._numbers

    def number(self, field: int) -> int:
        return self._numbers.get(field, [0])[-1]

    def numbers(self, field: int) -> list[int]:
        found = list(self._numbers.get(field, ()))
        for packed in self._bytes.get(field, ()):
            while packed and len(found) < _MOST_FIELDS:
                number, packed = _read_number(packed)
                found.append(number)
        return found

    def data(self, field: int) -> memoryview:
        return self._bytes.get(field, [memoryview(b"")])[-1]

    def message(self, field: int) -> "Message":
        return Message(self.data(field))

    def texts(self, field: int) -> list[str]:
        try:
            return [str(data, "utf-8") for data in self._bytes.get(field, ())]
        except UnicodeDecodeError:
            raise _malformed() from None

    def text(self, field: int) -> str:
        return (self.texts(field) or [""])[-1]


def encode(fields: Fields) -> bytes:
    parts: list[Bytes] = []
    for field, value in fields.items():
        if isinstance(value, int):
            parts += _number(field << 3 | _NUMBER), _number(value % 2**64)
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += _number(field << 3 | _BYTES), _number(len(data)), data
    return b"".join(parts)


def pack(kind: str, fields: Fields) -> bytes:
    """A message of Flight SQL, inside the `Any` that names its kind."""
    return encode({1: _SQL_TYPES + kind, 2: encode(fields)})


def unpack(data: Bytes) -> tuple[str, Message]:
    wrapper = Message(data)
    return wrapper.text(1).removeprefix(_SQL_TYPES), wrapper.message(2)


def _number(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def _read_number(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for place, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, data[place + 1 :]
    raise _malformed()


def _malformed() -> PermanentError:
    return PermanentError("invalid_request", "That is no message of Flight SQL.")
