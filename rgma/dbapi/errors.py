"""PEP 249's exceptions, and which of them each error of a node is."""

from collections.abc import Iterator
from contextlib import contextmanager

from rgma.model.errors import RgmaError


class Warning(UserWarning):
    """An answer lacks some node's rows, or its newest ones."""


class Error(Exception):
    """Its `__cause__` is the `RgmaError`, if there was one."""


class InterfaceError(Error): ...


class DatabaseError(Error): ...


class DataError(DatabaseError): ...


class OperationalError(DatabaseError): ...


class IntegrityError(DatabaseError): ...


class InternalError(DatabaseError): ...


class ProgrammingError(DatabaseError): ...


class NotSupportedError(DatabaseError): ...


_CODES = {
    DataError: ("invalid_value", "invalid_data", "query_failed"),
    ProgrammingError: ("invalid_request", "syntax_error", "invalid_statement", "unknown_table", "conflict"),
    NotSupportedError: ("unsupported",),
    InternalError: ("internal", "corrupt"),
}
_BY_CODE = {code: kind for kind, codes in _CODES.items() for code in codes}


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except RgmaError as error:
        raise _BY_CODE.get(error.code, OperationalError)(str(error)) from error
