"""Lies beside the package, and imports after submission as it does before."""


def on_a_line(count: int) -> list[tuple[float, float]]:
    return [(index / count, 5 * index / count + 10) for index in range(count)]
