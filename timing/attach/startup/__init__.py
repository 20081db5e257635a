"""`timing run` puts this folder on the path of child processes, for its `sitecustomize`."""
