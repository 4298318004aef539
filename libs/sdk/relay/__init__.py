"""Relay runs teams of coding agents durably."""
