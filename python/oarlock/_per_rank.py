"""Values of a state that differ between ranks."""


class PerRank:
    __slots__ = ("value",)

    # Until there is one, ranks other than 0 need not look for any in their states.
    any_made = False

    def __init__(self, value: object) -> None:
        PerRank.any_made = True
        self.value = value

    def __repr__(self) -> str:
        return f"per_rank({self.value!r})"


def per_rank(value: object) -> PerRank:
    """Marks a value in a state, so that each rank's is kept and each rank loads its own.

    Every rank must then make the save. A rank that saved none loads None.
    """
    return PerRank(value)
