"""Moving a workspace out of the log and into it, and removing what has ended."""
