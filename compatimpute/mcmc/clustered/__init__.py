"""The kernels and the fitted model for clustered rows."""
