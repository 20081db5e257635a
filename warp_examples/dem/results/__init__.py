"""What the host works out from a run: contacts, stress, porosity, the angle of a heap and a scene's reports."""
