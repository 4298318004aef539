"""Each module has what one page shows, and what its forms do."""
