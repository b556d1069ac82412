"""Tracks with known truth."""
