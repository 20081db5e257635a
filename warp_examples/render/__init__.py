"""A live window, pictures, video and USD. Importing this package loads no graphics library."""
