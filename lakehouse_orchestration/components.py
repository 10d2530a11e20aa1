"""The module that `dg` looks in for components."""

from lakehouse_orchestration.orchestration.component import Lakehouse

__all__ = ["Lakehouse"]
