"""The spawner: the only service that runs users' programs.

Start at `service`, which puts the parts together. `runs` claims and runs the attempts of steps, and
`agents` hosts live agents. Both work under the one `lease`.
"""
