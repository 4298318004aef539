"""Export, import and prune."""
