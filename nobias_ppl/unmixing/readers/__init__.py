"""Readers of expression matrices."""
