"""Bronze, the journal, quarantine, history and silver: their columns, their progress, and reads of them."""
