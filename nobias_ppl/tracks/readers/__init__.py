"""Readers of the files that tracking programs write."""
