"""Writes the JSON Schema, OpenAPI and AsyncAPI files. It imports services, and is not shipped."""
