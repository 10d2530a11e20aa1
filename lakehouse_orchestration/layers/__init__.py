"""Bronze, the journal, quarantine, history and silver: the only code that writes their rows."""
