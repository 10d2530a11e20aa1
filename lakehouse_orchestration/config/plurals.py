"""A number with its noun. It imports nothing, since the command line needs it before any library."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
