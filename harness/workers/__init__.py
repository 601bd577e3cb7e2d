"""Worker processes. Whatever can crash, hang or load CUDA runs in one."""
