"""Sessions in plain Python. The tools and the commands are thin wrappers over these."""
