"""Sign alignment and label-switching correction of draws."""
