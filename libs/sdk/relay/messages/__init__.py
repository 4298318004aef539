"""Messages: `client` sends and reads them, for `AgentRelay` and for the CLI."""
