"""Where work runs: devices, seeds, memory and workers."""
