"""The public functions that run under `jit`, `vmap` and `grad`. They check no values."""
