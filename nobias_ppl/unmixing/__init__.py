"""uBLU: signatures and their proportions in gene expression."""
