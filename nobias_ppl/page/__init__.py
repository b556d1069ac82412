"""The HTML page of a report, and the look of its figures."""
