"""What every service stands on: the log, the bus, timers, blobs and settings."""
