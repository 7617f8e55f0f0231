"""The fused engine for a GPU. All of it but the capture of CUDA graphs also runs on a CPU."""
