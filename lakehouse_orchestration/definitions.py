"""The entry that workspace.yaml names. The project is LAKEHOUSE_PROJECT, or else the working directory's."""

from lakehouse_orchestration.orchestration import build

# Under one name only: `dg launch -m` refuses a module that has two.
defs = build.lazy_definitions
