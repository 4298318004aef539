"""The router service, which addresses messages and keeps each recipient's mailbox.

Start with `service`. `handlers` answers commands, and `notices` reacts to the log. The rules are in
`relay_domain.messages`.
"""
