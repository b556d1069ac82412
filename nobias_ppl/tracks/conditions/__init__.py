"""Experiments of many cells, and the comparison of their conditions."""
