"""Drives a real stack until its log has every type of event, and stores what it has then."""
