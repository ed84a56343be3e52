"""Finding photos that were sent before with another case, even if they were edited.

Two fingerprints of a photo find a few candidates (`fingerprints`, `neighbours`), whose pixels are
then compared with it (`similarity`). `photo_search` does both, for a batch of `sought` photos. Its
two kinds differ in where they keep theirs: `photo_index` in a run's folder, and `memory` in the
database that commands share. `earlier_photos` asks them all.
"""
