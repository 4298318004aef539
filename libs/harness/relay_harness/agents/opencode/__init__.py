"""OpenCode as a long-lived agent."""
