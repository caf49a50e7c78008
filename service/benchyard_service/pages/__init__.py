"""The routes that serve pages."""
