"""From the files that users write to typed values."""
