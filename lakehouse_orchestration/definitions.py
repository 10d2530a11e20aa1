"""The entry that workspace.yaml names. The project is LAKEHOUSE_PROJECT, or else the working directory's."""

from lakehouse_orchestration.orchestration.build import build_definitions

__all__ = ["build_definitions", "defs"]


def __getattr__(name: str) -> object:
    # On demand, so that importing `build_definitions` needs no project.
    if name == "defs":
        return build_definitions()
    raise AttributeError(name)


def __dir__() -> list[str]:
    return __all__
