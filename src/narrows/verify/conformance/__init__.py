"""One suite for the kernel contract, judged by what reaches a resource."""
