"""The proof that bronze equals the source, that every record is accounted for, and that silver follows from them."""
