"""From what a person or an agent has, such as a kernel and some tensors, to a checked task."""
