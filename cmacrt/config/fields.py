"""Field types and the base class of the config's sections."""

from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

MAX_JOINTS = 32
MAX_MAGNITUDE = 1e9  # beyond any arm in SI units, and small enough that products of such numbers fit float32


class ConstraintError(ValueError):
    """A value that violates a constraint between keys. `key` is its full dotted name."""

    def __init__(self, key: str, value: Any, requirement: str) -> None:
        super().__init__(f"{key}: {requirement}")
        self.key, self.value, self.requirement = key, value, requirement


class _BroadcastValue(list):
    """One value, to be repeated once the number of joints is known."""


def _validate_scalar_or_list(value: Any, validate: ValidatorFunctionWrapHandler) -> list:
    if isinstance(value, list | tuple):
        return validate(value)
    try:
        return _BroadcastValue(validate([value]))
    except ValidationError as error:  # The input was no list, so the error must not name an index.
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


T = TypeVar("T")
_SCALAR_OR_LIST = WrapValidator(_validate_scalar_or_list)
PerJoint = Annotated[list[T], _SCALAR_OR_LIST]
Integer = Annotated[int, BeforeValidator(_reject_bool)]
Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE), BeforeValidator(_reject_bool)]
Positive = Annotated[float, Field(gt=0, le=MAX_MAGNITUDE), BeforeValidator(_reject_bool)]
NonNegative = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE), BeforeValidator(_reject_bool)]
Real = Annotated[float, BeforeValidator(_reject_bool)]  # for keys that state bounds of their own
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_reject_bool)]
Vector = Annotated[list[Number], Field(min_length=3, max_length=3)]


class Section(BaseModel):
    """A group of keys. The docstring under a key is its entry in the manual."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )

    def set_derived(self, key: str, value: Any) -> None:
        """Assign a key without marking it as set, so that it is derived again after an override."""
        self.__dict__[key] = value

    def broadcast_per_joint(self, joint_count: int, prefix: str) -> None:
        """Expand every per-joint key of this section and its subsections to one value per joint."""
        for key, value in self:
            if is_per_joint(type(self), key) and value is not None:
                if isinstance(value, _BroadcastValue):
                    self.set_derived(key, [*value] * joint_count)
                elif len(value) != joint_count:
                    requirement = f"give one value for all joints, or a list of {joint_count}; it has {len(value)}"
                    raise ConstraintError(prefix + key, value, requirement)
            elif isinstance(value, Section):
                value.broadcast_per_joint(joint_count, f"{prefix}{key}.")
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, Section):
                        item.broadcast_per_joint(joint_count, f"{prefix}{key}.{index}.")


def _flatten_annotation(annotation: Any) -> list[Any]:
    """Return an annotation and every annotation nested in it."""
    inner = (*getattr(annotation, "__args__", ()), *getattr(annotation, "__metadata__", ()))
    return [annotation, *(part for item in inner for part in _flatten_annotation(item))]


def is_per_joint(section: type[Section], key: str) -> bool:
    field = section.model_fields[key]
    return any(part is _SCALAR_OR_LIST for part in (*field.metadata, *_flatten_annotation(field.annotation)))


def get_subsection(section: type[Section], key: str) -> type[Section] | None:
    """Return the section that `key` holds, alone or in a list."""
    parts = _flatten_annotation(section.model_fields[key].annotation)
    return next((part for part in parts if isinstance(part, type) and issubclass(part, Section)), None)


def declare_derived_list() -> Any:
    """Return the default of a list that is derived from other keys."""
    return Field(default_factory=list, validate_default=False)
