"""Judging solutions that already exist, with no agent. Each one gets a session of one submission."""
