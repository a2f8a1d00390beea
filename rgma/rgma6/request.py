"""One call of an old client: who makes it, and its parameters."""

import re
from binascii import a2b_qp
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from rgma.model.caller import Principal
from rgma.model.errors import PermanentError, quoted

LARGEST_INTEGER = 2**31 - 1

_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
# Percent-encoding is quoted-printable with another mark, and that has a decoder in C. UTF-8 has no FE or FF.
_AS_QUOTED_PRINTABLE = bytes.maketrans(b"%+&=", b"= \xff\xfe")


def read_form(*forms: bytes) -> dict[str, list[str]]:
    """Each parameter's values. Java's client leaves spaces and non-ASCII text as they are."""
    values: dict[str, list[str]] = {}
    for form in filter(None, forms):
        for name, value in _fields(form):
            values.setdefault(_text(name), []).append(_text(value))
    return values


def _fields(form: bytes) -> list[tuple[bytes, bytes]]:
    if not (b"\xfe" in form or b"%\n" in form or b"%\r" in form):
        data = a2b_qp(form.translate(_AS_QUOTED_PRINTABLE))
        is_well_formed = len(data) == len(form) - 2 * form.count(b"%")
        if is_well_formed and (data.count(0xFF), data.count(0xFE)) == (form.count(b"&"), form.count(b"=")):
            fields = (field.partition(b"\xfe") for field in data.split(b"\xff"))
            return [(name, value.replace(b"\xfe", b"=")) for name, _, value in fields]
    fields = (field.partition(b"=") for field in form.replace(b"+", b" ").split(b"&"))
    return [(unquote_to_bytes(name), unquote_to_bytes(value)) for name, _, value in fields]


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:  # Java writes in its platform's encoding.
        return data.decode("latin-1")


def invalid(message: str) -> PermanentError:
    return PermanentError("invalid_request", message)


@dataclass(frozen=True, slots=True)
class Request:
    principal: Principal
    origin: str  # The scheme, host and port that the caller knows this node by.
    values: dict[str, list[str]]

    def all(self, name: str) -> list[str]:
        return self.values.get(name, [])

    def optional(self, name: str) -> str | None:
        return self.text(name) if name in self.values else None

    def text(self, name: str) -> str:
        if len(values := self.all(name)) != 1:
            raise invalid(f"Give the parameter {name} once, not {len(values)} times.")
        return values[0]

    def choice(self, name: str, *choices: str) -> str:
        """In any case."""
        if (text := self.text(name)).lower() not in choices:
            raise invalid(f"{name} is {quoted(text)}. Give {' or '.join(choices)}.")
        return text.lower()

    def flag(self, name: str) -> bool:
        return self.choice(name, "true", "false") == "true"

    def integer(self, name: str, least: int = -LARGEST_INTEGER - 1, most: int = LARGEST_INTEGER) -> int:
        text = self.text(name)
        if not (_INTEGER.fullmatch(text) and least <= int(text) <= most):
            raise invalid(f"{name} is {quoted(text)}. Give a whole number from {least} to {most}.")
        return int(text)

    def optional_integer(self, name: str, least: int) -> int | None:
        return self.integer(name, least) if name in self.values else None
