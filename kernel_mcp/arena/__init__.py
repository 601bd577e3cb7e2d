"""Runs outside agents on the same tasks under the same budget, and compares their sessions."""
