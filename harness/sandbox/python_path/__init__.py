"""A folder on the import path of jailed Python."""
