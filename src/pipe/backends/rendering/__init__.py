"""What the renderers share."""
