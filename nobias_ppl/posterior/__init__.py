"""Relabelling, summaries and diagnostics."""
