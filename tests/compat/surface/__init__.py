"""The public surface, as shapes: JSON Schema, with a few words of our own.

`takes` is what a caller passes, and `gives` what comes back. `positions` are the arguments that
may be passed in order, and `facts` whatever else must stay true.
"""
