"""The reference's process. Only these modules import PyTorch, and no candidate ever runs here."""
