"""Plain HTTP APIs as servers."""
