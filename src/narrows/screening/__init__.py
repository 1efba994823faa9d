"""The model layer: screeners that score text, and the provenance of a model's weights."""
