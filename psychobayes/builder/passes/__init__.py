"""The passes that complete a model specification after the modules edit it."""
