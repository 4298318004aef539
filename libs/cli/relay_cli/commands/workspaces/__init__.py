"""The commands for a workspace as a whole.

`token` gives access to a workspace, `backup` exports, imports and prunes it, and `plan` sets its
PlanRelay plan.
"""
