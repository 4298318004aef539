"""The router: addressing, order, receipts and dead letters."""
