"""The engine's types as Spark's."""

import pyarrow as pa

from ..errors import UsageError


def spark_compatible(sink: str, schema: pa.Schema) -> pa.Schema:
    """The nearest Arrow types that Spark has. Each keeps every value, or else the column is refused."""
    fields = []
    for field in schema:
        try:
            fields.append(pa.field(field.name, _nearest(field.type)))
        except UsageError as error:
            raise UsageError(f"the column `{field.name}` of `{sink}` {error}") from None
    return pa.schema(fields)


def _nearest(kind: pa.DataType) -> pa.DataType:
    match kind:
        case pa.TimestampType(unit="ns"):
            raise UsageError("has nanoseconds, which Spark would lose: CAST it to TIMESTAMP(6)")
        case pa.TimestampType():
            return pa.timestamp("us", kind.tz and "UTC")
        case pa.StructType():
            return pa.struct([(field.name, _nearest(field.type)) for field in kind])
        case pa.MapType():
            return pa.map_(_nearest(kind.key_type), _nearest(kind.item_type))
        case pa.ListType():
            return pa.list_(_nearest(kind.value_type))
    if pa.types.is_interval(kind) or pa.types.is_duration(kind) or pa.types.is_time(kind):
        raise UsageError(f"is {kind}, which Spark has not: give it as a number or as text")
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(kind, kind)
