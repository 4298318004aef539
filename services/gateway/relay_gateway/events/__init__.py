"""Events that come in, and the log as it goes out."""
