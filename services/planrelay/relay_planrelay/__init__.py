"""The planrelay service, which holds Relays, their autopilots, and plans and templates.

Start with `service`. `handlers` answers commands, `autopilot` carries out what autopilots decide,
and `builds` cancels builds that have lost their authorization. The rules are in
`relay_domain.planrelay`.
"""
