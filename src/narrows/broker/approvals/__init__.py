"""I4: who can approve, what they are shown, and the ceremony by which they do it."""
