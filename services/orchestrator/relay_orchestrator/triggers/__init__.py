"""Triggers and schedules."""
