"""The fused engine on a CPU. Importing its kernels compiles them, or loads them from the cache."""
