"""Defining and compiling a flow. Nothing here reads a clock, a file or the network.

Start with `step` and `definition`, which are what users call. They produce a `FlowSpec`, which is
plain data. `compiled` reads that data back in the services, and `graph` holds its edges.
`graph_checks`, `references`, `templates` and `schemas` check a flow, and resolve its values while
it runs. The rules of a run are in `relay_domain.runs`.
"""
