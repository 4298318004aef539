"""The commands for messages. `messages` sends and reads them, and `channels` manages channels."""
