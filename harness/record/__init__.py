"""Builds and runs a candidate's host code in the jail, and reads the recording that it leaves."""
