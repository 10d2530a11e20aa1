"""One file for each envelope (`source.format`) and each encoding (`source.encoding`)."""
