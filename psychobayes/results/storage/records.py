"""`Record`: the base class that converts between objects and the keys of a saved file."""

import dataclasses
import json
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, model_validator


def map_attribute(name: str) -> Any:
    """Declare a required key that holds the attribute ``name`` of the record's target."""
    return Field(validation_alias=name)


class Record(BaseModel):
    """The stored form of the class `target`. Each field's name is a key in the file.

    A subclass raises `TypeError` when it is defined, unless its attributes and `unstored_fields`
    are exactly the fields of its target dataclass.
    """

    model_config = ConfigDict(
        extra="forbid", strict=True, arbitrary_types_allowed=True, defer_build=True
    )

    target: ClassVar[type] = dict
    unstored_fields: ClassVar[tuple[str, ...]] = ()
    attribute_by_key: ClassVar[dict[str, str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.attribute_by_key = {
            key: str(field.validation_alias) for key, field in cls.model_fields.items()
        }
        if not dataclasses.is_dataclass(cls.target):
            return
        expected = sorted(field.name for field in dataclasses.fields(cls.target))
        mapped = sorted([*cls.attribute_by_key.values(), *cls.unstored_fields])
        if mapped != expected:
            raise TypeError(
                f"{cls.__name__} must map each field of {cls.target.__name__} once, but they "
                f"differ in {sorted(set(mapped) ^ set(expected))}. Update "
                "results/storage/schema.py."
            )

    @classmethod
    def encode(cls, source: Any) -> Record:
        """Copy the attributes of ``source`` to a record, converting them to the stored types."""
        return cls.model_validate(source, strict=False, from_attributes=True)

    @classmethod
    def encode_json(cls, source: Any) -> str:
        return json.dumps(cls.encode(source), default=vars)

    @classmethod
    def decode(cls, stored: Any) -> Any:
        """Validate the keys and types of ``stored``, and build the target and all nested ones."""
        return cls.model_validate(stored, by_name=True, by_alias=False, context="decode")

    @classmethod
    def build_target(cls, attributes: dict[str, Any]) -> Any:
        return cls.target(**attributes)

    @model_validator(mode="after")
    def _convert_to_target(self, info: ValidationInfo) -> Any:
        if info.context != "decode":
            return self
        values = vars(self)
        return self.build_target({name: values[key] for key, name in self.attribute_by_key.items()})
