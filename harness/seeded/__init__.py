"""Value sets that are seeds: drawn, answered and compared on the device, by PyTorch in a process of its own."""
