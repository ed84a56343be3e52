"""Finding photos that were sent before with another case, even if they were edited.

Two fingerprints of a photo find a few candidates (`fingerprints`, `neighbours`), whose pixels are
then compared with it (`similarity`). `photo_index` does both for a run's photos, `memory` keeps
such an index between commands, and `earlier_photos` asks them all.
"""
