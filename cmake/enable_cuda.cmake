# Torch's package enables CUDA with the C++ compiler as nvcc's host, and nvcc refuses a clang newer than itself. Fulgur
# has no CUDA source, so enabling it first with nvcc's default does no harm.
enable_language(CUDA)
