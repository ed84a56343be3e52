# TEMPORARY(methods): import these from tf_records.pipeline.batch_plans.
from tf_records.pipeline.batch_plans import CENTRE, EMPTY, OPEN, Fill  # noqa: F401
