"""Long-lived agents: their processes, their terminals, and each vendor's signals."""
