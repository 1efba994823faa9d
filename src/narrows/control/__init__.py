"""The role that signs bundles and says which is current. A vendor may run it."""
