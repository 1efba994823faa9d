from narrows.testing import narrows_kernel  # noqa: F401
