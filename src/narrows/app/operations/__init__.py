"""What commands ask of the local kernel. "task.start" is the `@operation` `start` of `task`."""
