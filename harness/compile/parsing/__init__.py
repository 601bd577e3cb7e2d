"""Asks clang what a CUDA or C++ file declares."""
