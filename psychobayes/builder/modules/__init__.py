"""The modules that users compose, and the code that they share."""
