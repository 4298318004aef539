"""The rules of PlanRelay, in which two agents discuss a change and agree on a contract.

Start with `state`, `decide` and `evolve`, which cover one Relay. `contract_checks` validates a
draft. `views`, `guidance` and `instructions` are what participants read. `export` and `build_flow`
turn a contract into a document or a flow.

The smaller deciders are `autopilot` (with `autopilot_actions`), `plan` and `template_store`. The
planrelay service decides with all of these, and the gateway reads their state.
"""
