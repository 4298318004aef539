"""The contracts of events that come into Relay and go out of it, and of what they set going.

A hook takes another system's webhooks in. A trigger starts a run or sends a message for an event or
on a schedule. A webhook sends events out. Start with `cloudevents.py`, the form in which all events
travel, and then read `TriggerSpec` in `values.py`.
"""
