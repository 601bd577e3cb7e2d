"""A stand-in for the CUDA runtime, on which host code runs in the jail when there is no GPU."""
