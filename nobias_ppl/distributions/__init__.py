"""PyTensor Ops and PyMC distributions over the kernels."""
