"""One module a command: parse, call, print. Heavy imports are inside the commands, so that --help is quick."""
