"""The rules of agents and their names. Pure: the spawner decides with them, and others read."""
