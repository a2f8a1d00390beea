"""What an answer lacks because nodes were away."""

from dataclasses import dataclass, field

from rgma.model.errors import MissingError


@dataclass(slots=True)
class Gaps:
    """Both are by the node's name."""

    missing: dict[str, str] = field(default_factory=dict)  # Why its rows are not in the answer.
    as_of: dict[str, int] = field(default_factory=dict)  # The answer has what it had at this time.

    def __bool__(self) -> bool:
        return bool(self.missing or self.as_of)

    def add(self, other: "Gaps") -> None:
        self.missing |= other.missing
        for name, time in other.as_of.items():
            self.note(name, time)

    def note(self, name: str, as_of: int) -> None:
        self.as_of[name] = min(as_of, self.as_of.get(name, as_of))

    def settle(self, *, partial: bool, fresh: bool) -> None:
        """Raise unless the caller accepts these gaps."""
        if fresh:
            self.missing = dict.fromkeys(self.as_of, "it is away") | self.missing
        self.as_of = {name: time for name, time in self.as_of.items() if name not in self.missing}
        if self.missing and not partial:
            names = sorted(self.missing)
            reasons = "; ".join(f"{name}, as {self.missing[name]}" for name in names[:10])
            more = f"; and {len(names) - 10:,} more" if len(names) > 10 else ""
            raise MissingError(
                f"This needs {'node' if len(names) == 1 else 'nodes'} {reasons}{more}. Try again, read the "
                "other nodes with partial=true, or give a node up with `rgma node forget`.",
                names,
            )
