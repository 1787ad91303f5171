"""The embedding table, and the sparse kernels that it and the graph layers use."""
