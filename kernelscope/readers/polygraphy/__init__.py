"""What Polygraphy prints."""
