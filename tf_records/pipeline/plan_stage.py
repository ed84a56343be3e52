# TEMPORARY(methods): import these from their own modules.
from tf_records.pipeline.fill import filled_plans  # noqa: F401
from tf_records.pipeline.parallel import HOST  # noqa: F401
