"""The record in SQLite, and the run folder that is derived from it."""
