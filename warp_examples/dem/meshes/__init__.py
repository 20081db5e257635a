"""Triangle meshes: finding the triangles near each particle, and the forces that those exert."""
