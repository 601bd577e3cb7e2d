"""What limits a kernel, and what to try next. Nothing here ranks anything."""
