"""Every result is checked, so that an error cannot pass for speed."""


class BenchError(Exception):
    """A system gave a wrong answer or none, or a program is missing."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: expected {wanted!r}, found {found!r}.")
