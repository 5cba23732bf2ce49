"""The arguments of a call, as values."""

from __future__ import annotations

from dataclasses import dataclass, field

from rlfix.analysis.model.values import UNKNOWN, Const, Value


@dataclass(slots=True)
class Arguments:
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    open: bool = False  # a * or ** argument may hold more
    count: int | None = None  # where `positional` are samples of one * argument: how many that holds

    def get(self, index: int | None, *names: str) -> Value | None:
        if index is not None and index < len(self.positional):
            return self.positional[index]
        for name in names:
            if name in self.named:
                return self.named[name]
        return None

    def flag(self, index: int | None, name: str) -> bool | None:
        """A boolean argument that defaults to False; None where the source does not settle it."""
        value = self.get(index, name)
        if value is None:
            return None if self.open else False
        return bool(value.value) if isinstance(value, Const) else None

    def after(self, first: Value) -> Arguments:
        return Arguments([first, *self.positional], self.named, self.open)

    def without_first(self) -> Arguments:
        return Arguments(self.positional[1:], self.named, self.open)

    @property
    def first(self) -> Value:
        return self.positional[0] if self.positional else UNKNOWN

    @property
    def all(self) -> list[Value]:
        return [*self.positional, *self.named.values()]
