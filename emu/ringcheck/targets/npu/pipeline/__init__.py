"""From a picture or a sound, through a unit and a model, to results."""
