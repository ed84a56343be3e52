"""Which flags each kind of source can obey. The others are refused."""

from dataclasses import fields

from tf_records.errors import InputError
from tf_records.sources.columns import BAG_ROLES
from tf_records.sources.options import SourceOptions

JOIN_OPTIONS = ("labels", "bag_id_column", *(f"{role}_column" for role in BAG_ROLES))
TABLE_OPTIONS = (*JOIN_OPTIONS, "sub_bag_column", "path_column")


def joining(options: SourceOptions) -> tuple[str, ...]:
    """A source with no columns of its own takes column flags only for its `--labels` table."""
    return JOIN_OPTIONS if options.labels else ()


def allow_only(options: SourceOptions, source: str, *allowed: str) -> None:
    for option in fields(options):
        value = getattr(options, option.name)
        if value and option.name not in (*allowed, "proposals"):
            raise InputError(
                f"--{option.name} ({value!r}) does not apply to {source}. Leave it out."
            )
