"""The rules of Relays. Pure: the planrelay service decides with them, and others read."""
