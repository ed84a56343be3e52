"""The numbers on which Pillow's preparation and TensorFlow's decoding must agree."""

JPEG_QUALITY = 95
MAX_JPEG_HALVINGS = 3
"""A JPEG decoder can scale by 1/2, 1/4 or 1/8 while it decodes."""
PNG_BITS_AT = 24
"""Where a PNG's header has the bits of a sample."""
PNG_SIGNIFICANT_BITS = b"sBIT"
