"""The kernels of `boost`. `arrays` describes their data, and `rounds` is their entry point."""
