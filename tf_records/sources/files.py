# TEMPORARY(tables): old names
from tf_records.user_files import visible_entries

__all__ = ["visible_entries"]
