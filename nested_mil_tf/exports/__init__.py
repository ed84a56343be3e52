"""Writing and opening the two kinds of export: the SavedModel, and the light export."""
