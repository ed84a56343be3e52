"""Why a case needs a person, and what might settle it."""
