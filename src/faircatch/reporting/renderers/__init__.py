"""Renders a result document as terminal text, HTML, Markdown or JUnit XML. Computes no statistics."""
