"""Sweeps over a candidate's constants."""
