"""Named kinds that users can add to: generators, text encoders, discriminators, losses."""

from collections.abc import Callable

from dgm_core.errors import InputError


class Registry[Part](dict[str, type[Part]]):
    """Classes by the names that settings and model files give them."""

    def __init__(self, noun: str) -> None:
        """`noun` is for messages, such as "generator"."""
        super().__init__()
        self.noun = noun

    def register(self, name: str) -> Callable[[type[Part]], type[Part]]:
        """A class decorator."""

        def enter(kind: type[Part]) -> type[Part]:
            self[name] = kind
            return kind

        return enter

    def __missing__(self, name: str) -> type[Part]:
        raise InputError(
            f"there is no {self.noun} {name!r}: choose from {', '.join(self)}, "
            "or give the file that defines it with --plugin"
        )
