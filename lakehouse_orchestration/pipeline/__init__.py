"""A batch's way from its source to silver, and the proof that it arrived."""
