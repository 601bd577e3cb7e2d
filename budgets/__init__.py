"""Limits, presets, and the ledger that reserves and settles them."""
