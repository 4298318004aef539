"""The contracts of flow runs."""
