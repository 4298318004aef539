"""The planrelay service: rounds, turns, contracts and authorization."""
