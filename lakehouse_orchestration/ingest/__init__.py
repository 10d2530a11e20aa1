"""A batch's way from its source to silver. `sync.py` runs these steps, and `apply.py` shows all but the first:

land       an exact range of offsets goes into bronze           land.py, land_files.py
decode     bytes become typed changes                           decoding.py, and `core`
validate   rules and decisions settle each record's outcome     batch.py, batch_checks.py
record     the journal and the quarantine take the changes      apply.py
publish    each key's changes are folded into history, silver   publish.py, refold.py
"""
