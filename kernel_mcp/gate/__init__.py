"""The CI gate: a signed pack of an approved kernel, and the check of later kernels and machines against it."""
