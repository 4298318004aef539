"""The projector service, which derives from the log everything that is read or sent on.

It keeps the read models, publishes events to JetStream, and sends webhooks and traces. It appends
no event. Start reading at `service`; the README lists the modules.
"""
