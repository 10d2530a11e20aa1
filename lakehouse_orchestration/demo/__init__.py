"""The example shop's traffic. Nothing else in the package knows the shop."""
