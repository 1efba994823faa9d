"""The invoice example, from the email to the revocation, on the real kernel."""
