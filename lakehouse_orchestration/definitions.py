"""The entry that workspace.yaml names. The project is LAKEHOUSE_PROJECT, or else the working directory's."""

from lakehouse_orchestration.orchestration.build import lazy_definitions

defs = lazy_definitions
