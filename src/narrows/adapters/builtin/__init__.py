"""The tools of the server "narrows", which the kernel carries out itself."""
