"""Users' text and table files, and the result folder."""
