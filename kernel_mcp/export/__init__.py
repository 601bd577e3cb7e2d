"""A winner behind a checked call, as code that needs no kernel-mcp: a Python module, and a C++ launcher."""
