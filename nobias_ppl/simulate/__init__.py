"""Tracks and mixtures with known truth."""
