"""What the renderers share: names, expressions and statements in the languages that look like C."""
