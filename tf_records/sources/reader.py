"""The one path from a source to its bags: list the cases, infer a schema, and read with it."""

from tf_records.bag import LazyBags, Source
from tf_records.schema import Schema
from tf_records.sources.annotated.region_tables import with_boxes, with_proposals
from tf_records.sources.class_names import with_class_names
from tf_records.sources.folders.name_tags import with_name_tags
from tf_records.sources.formats import list_cases
from tf_records.sources.infer_schema import infer_schema
from tf_records.sources.plan import ReadPlan
from tf_records.sources.read import read
from tf_records.sources.vectors.npy import with_arrays_loaded
from tf_records.tables.memory_table import MemoryTable, expand_path


def read_planned(path: str | MemoryTable, plan: ReadPlan) -> Source:
    """Reads a source of any format as the plan says, with its views, boxes and proposals."""
    case_list = list_cases(path, plan)
    if plan.wants_targets:
        schema = infer_schema(case_list, plan)
    else:
        schema = Schema((), case_list.method, columns=plan.schema.columns)
    source = read(case_list, schema, plan)

    options = plan.options
    if not case_list.is_annotated:
        source = _with_views_from_names(with_arrays_loaded(source), plan)
    source = with_class_names(source, plan)
    if options.boxes:
        source = with_boxes(source, expand_path(options.boxes), options.encoding)
    if options.proposals:
        source = with_proposals(source, expand_path(options.proposals), options.encoding)
    return source


def _with_views_from_names(source: Source, plan: ReadPlan) -> Source:
    """Gives untagged photos the views that their file names hold, as front_2.jpg does.

    Only a source for new records may introduce views that way. An append or a prediction looks only
    for the views that the records or the model have.
    """
    # Vectors have no file names. Those of a feature file have the method miml, and those of .npy
    # files are in `LazyBags`.
    has_photos = source.schema.method == "nested" and not isinstance(source.bags, LazyBags)
    if not has_photos or plan.options.ignore_file_names:
        return source
    is_first_source = plan.wants_targets and not plan.stored_ids
    if is_first_source:
        return with_name_tags(source, views=None)
    return with_name_tags(source, plan.schema.sub_bags)
