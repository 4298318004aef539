"""Every decider of Relay, by feature. Nothing here does I/O or reads a clock.

The services drive these rules through the runtime in `relay_platform`. The protocol is
`relay_proto.decider.Decider`. Each feature has the same layout:

`state` holds what is known of a stream. `decide` holds the decider class, which turns a command
into events. `evolve` applies an event to the state. `decide` and `evolve` are packages where they
are large. A small decider has all three parts in one module, named for its stream, such as
`agents.roster`.

`registers` is the decider that several features share for things that are only added and removed.
"""
