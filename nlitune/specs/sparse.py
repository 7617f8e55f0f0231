"""Tables with keys that are stored only where they are used."""

from typing import ClassVar

from pydantic import SerializerFunctionWrapHandler, model_serializer

from nlitune.specs.spec import Spec, Table


class SparseSpec(Spec):
    """Leaves the `SPARSE` keys out of a dump while they hold their defaults.

    Stored settings and hashes are made of dumps, so a key added this way changes none of them.
    """

    SPARSE: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _drop_unused(self, dump: SerializerFunctionWrapHandler) -> Table:
        fields = type(self).model_fields
        unused = {key for key in self.SPARSE if getattr(self, key) == fields[key].default}
        return {key: value for key, value in dump(self).items() if key not in unused}
