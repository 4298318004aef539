"""The contracts of events that come in and go out, and of what they set going."""
