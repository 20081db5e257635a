"""Contact laws and body forces that users write as Warp functions."""
