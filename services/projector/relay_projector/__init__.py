"""The projector: keeps the read models, and publishes the log."""
