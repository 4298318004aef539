"""Checking a run's input and its steps' outputs against their schemas.

`value_type` holds a schema as a user gives it: a Pydantic type or a JSON Schema. `json_schema`
checks values within a time limit, and `engine` is the library code behind it. `validators` runs a
Pydantic type's own Python validators, in the process that has imported the flow.
"""
