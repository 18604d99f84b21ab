"""Which of a function's arguments are static, donated or the batch."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from weft._errors import refuse

Numbers = int | Iterable[int] | None
Names = str | Iterable[str] | None
_BY_POSITION = (
    inspect.Parameter.POSITIONAL_ONLY,
    inspect.Parameter.POSITIONAL_OR_KEYWORD,
)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = list(
                inspect.signature(lambda *a, **k: None).parameters.values()
            )
        kinds = {parameter.kind for parameter in parameters}
        self.positional = [p.name for p in parameters if p.kind in _BY_POSITION]
        self.named = {p.name for p in parameters}
        self.takes_more = inspect.Parameter.VAR_POSITIONAL in kinds
        self.takes_any_name = inspect.Parameter.VAR_KEYWORD in kinds

    def name_of(self, key: int | str) -> str:
        """What the paths of an argument start with."""
        if isinstance(key, str):
            return key
        return self.positional[key] if key < len(self.positional) else f"arg{key}"


class Selection:
    """Some arguments, by position or by name. As in JAX, each implies the other."""

    def __init__(
        self, signature: Signature, option: str, numbers: Numbers, names: Names
    ) -> None:
        self.numbers = {numbers} if isinstance(numbers, int) else set(numbers or ())
        self.names = {names} if isinstance(names, str) else set(names or ())
        known = signature.positional
        for number in self.numbers:
            if not isinstance(number, int) or not (
                signature.takes_more or -len(known) <= number < len(known)
            ):
                raise refuse(
                    f"{option}_argnums has {number!r}, but the function takes "
                    f"{len(known)} arguments by position"
                )
        for name in self.names - signature.named:
            if not signature.takes_any_name:
                raise refuse(
                    f"{option}_argnames has {name!r}, which is not an argument"
                )
        for number, name in enumerate(known):
            if number in self.numbers or name in self.names:
                self.numbers.add(number)
                self.names.add(name)

    def __bool__(self) -> bool:
        return bool(self.numbers or self.names)

    def holds(self, key: int | str, count: int) -> bool:
        """`count` arguments were passed by position."""
        if isinstance(key, str):
            return key in self.names
        return key in self.numbers or key - count in self.numbers
