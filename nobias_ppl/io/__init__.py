"""Readers of users' files, and the result folder."""
