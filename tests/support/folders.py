import pathlib

SUPPORT = pathlib.Path(__file__).parent
TESTS, ROOT = SUPPORT.parents[0], SUPPORT.parents[1]
