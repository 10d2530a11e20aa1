"""Removes a person from every table and every old version, and looks for what is left."""
