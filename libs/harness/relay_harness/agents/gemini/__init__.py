"""Gemini CLI as a long-lived agent."""
