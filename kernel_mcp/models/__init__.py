"""From a PyTorch model to tasks for its slowest pieces, and from their winners to a proven patch."""
