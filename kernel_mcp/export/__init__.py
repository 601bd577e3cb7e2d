"""A winner and its launch rule as code that needs no kernel-mcp: a Python module, and a C++ launcher."""
