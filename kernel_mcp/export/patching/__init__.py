"""Puts a winner back into the user's own source file, as a patch."""
