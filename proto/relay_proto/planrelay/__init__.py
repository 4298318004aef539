"""PlanRelay. A Relay is one discussion, in which two agents agree on a contract."""
