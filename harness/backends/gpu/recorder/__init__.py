"""What the jailed process loads on a GPU: the bench, and the C++ that logs the driver's calls."""
