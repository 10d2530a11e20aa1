"""Bronze, the journal, quarantine, history and silver: their progress, and a batch's writes to them."""
