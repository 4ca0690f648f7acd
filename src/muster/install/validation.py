"""Validates the fields that ClusterManager and Klusterlet share. Every finding starts with a field's path."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from typing import Any

import msgspec

from muster.api.conditions import condition
from muster.api.meta import Condition, Json, LabelSelector, Object
from muster.api.operator import (
    APPLIED,
    ARGUMENTS,
    SETTINGS_SUPPORTED,
    VALID_FEATURE_GATES,
    Features,
    ResourcePolicy,
)
from muster.api.pods import NodePlacement, PodToleration
from muster.api.reasons import operator as reasons
from muster.errors import MusterError
from muster.formats import quantity
from muster.install.pods import check_image
from muster.kube.selectors import matcher

_OCM_IMAGES = ("registration", "work", "placement", "addon-manager", "registration-operator")
_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")


class Gate(Enum):
    """How Muster treats one of OCM's feature gates."""

    ON = "on unless disabled"
    OFF = "off unless enabled"
    ALWAYS = "always on"
    NEVER = "not implemented"


def is_ocm_image(image: str) -> bool:
    """Whether an image is OCM's or unset. Only the last path segment counts, so that mirrors match too."""
    return not image or image.partition("@")[0].rpartition("/")[2].partition(":")[0] in _OCM_IMAGES


def check_labels(labels: dict[str, str]) -> None:
    matcher(LabelSelector(labels))


def annotation_path(key: str) -> str:
    return f"metadata.annotations[{key}]"


@dataclass
class Validation:
    """Collects the findings about one spec. Most methods check a field and return its value for the pod."""

    invalid: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)  # Settings that Muster lacks and must not ignore.
    ignored: list[str] = field(default_factory=list)  # Settings that Muster lacks and can do without.
    unknown_gates: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.invalid and not self.unsupported

    def conditions(self) -> list[Condition]:
        gates, not_in_effect = ", ".join(self.unknown_gates), "; ".join(self.unsupported + self.ignored)
        conditions = [
            condition(
                VALID_FEATURE_GATES,
                False,
                reasons.INVALID_FEATURE_GATES_EXISTING,
                f"Unknown, and ignored: {gates}",
            )
            if gates
            else condition(
                VALID_FEATURE_GATES, True, reasons.FEATURE_GATES_ALL_VALID, "Every feature gate is known"
            ),
            condition(SETTINGS_SUPPORTED, False, reasons.UNSUPPORTED_SETTINGS, not_in_effect)
            if not_in_effect
            else condition(
                SETTINGS_SUPPORTED, True, reasons.ALL_SETTINGS_SUPPORTED, "Every setting is in effect"
            ),
        ]
        if not self.passed:
            reason = reasons.INVALID_SPEC if self.invalid else reasons.UNSUPPORTED_SETTINGS
            message = "; ".join(self.invalid + self.unsupported)
            conditions.append(condition(APPLIED, False, reason, f"Nothing was changed. {message}"))
        return conditions

    def check(self, path: str, test: Callable[[Any], object], value: Any) -> None:
        try:
            test(value)
        except MusterError as error:
            self.invalid.append(f"{path}: {error}")

    def annotation_choice(self, obj: Object, key: str, *choices: str) -> str:
        """Returns an annotation's value, which must be one of the choices. The first is the default."""
        value = obj.metadata.annotations.get(key, choices[0])
        if value not in choices:
            self.invalid.append(f"{annotation_path(key)}: {value!r} is not one of {', '.join(choices)}")
        return value

    def feature_gates(self, path: str, features: Features | None, known: Mapping[str, Gate]) -> set[str]:
        """Returns the feature gates that are enabled."""
        enabled = {name for name, gate in known.items() if gate in (Gate.ON, Gate.ALWAYS)}
        for setting in features.feature_gates if features else []:
            name, wanted = setting.feature, setting.mode == "Enable"
            enabled = enabled | {name} if wanted else enabled - {name}
            if name not in known:
                self.unknown_gates.append(f"{name} in {path}.featureGates")
            elif known[name] is (Gate.NEVER if wanted else Gate.ALWAYS):
                self.ignored.append(f"{path}.featureGates: {name} is {known[name].value} in Muster")
        return enabled

    def image(self, default: str, used_field: str, images: Mapping[str, str]) -> str:
        """Returns the image to run. `images` has every image field's value, of which only `used_field` counts."""
        image = default if is_ocm_image(images[used_field]) else images[used_field]
        self.check(f"spec.{used_field}", check_image, image)
        for name, other in images.items():
            if other != image and not is_ocm_image(other):
                self.ignored.append(f"spec.{name}: Muster runs one image, that of spec.{used_field}")
        return image

    def arguments(
        self, obj: Object, command: list[str], check: Callable[[list[str]], None] | None, key: str = ARGUMENTS
    ) -> list[str]:
        """Returns the command, with the extra options from the object's annotation."""
        try:
            extra = shlex.split(obj.metadata.annotations.get(key, ""))
        except ValueError as error:
            self.invalid.append(f"{annotation_path(key)}: {error}")
            return command
        if extra and check and self.passed:
            self.check(annotation_path(key), check, command + extra)
        return command + extra

    def node_placement(self, placement: NodePlacement | None) -> Json:
        """Returns the pod's nodeSelector and tolerations."""
        if placement is None:
            return {}
        self.check("spec.nodePlacement.nodeSelector", check_labels, placement.node_selector)
        for index, toleration in enumerate(placement.tolerations):
            self.check(f"spec.nodePlacement.tolerations[{index}]", _check_toleration, toleration)
        fields: Json = msgspec.to_builtins(placement)
        return fields

    def resources(self, policy: ResourcePolicy | None, default: dict[str, str]) -> Json:
        path, policy = "spec.resourceRequirement.resourceRequirements", policy or ResourcePolicy()
        given = policy.resource_requirements
        if policy.type != "ResourceRequirement":
            if given and (given.requests or given.limits):
                self.ignored.append(f"{path}: it is used only with the type ResourceRequirement")
            return {"requests": default} if policy.type == "Default" else {}
        if given is None:
            self.invalid.append(f"{path}: the type ResourceRequirement needs it")
            return {}
        if given.claims:
            self.invalid.append(f"{path}.claims: the pods have no resource claims")
        for name in sorted(given.requests.keys() | given.limits.keys()):
            self.check(
                f"{path}[{name}]", _check_amounts, (name, given.requests.get(name), given.limits.get(name))
            )
        fields: Json = msgspec.to_builtins(given)
        return fields


def _check_toleration(toleration: PodToleration) -> None:
    if toleration.operator not in ("", "Equal", "Exists"):
        raise MusterError(f"the operator {toleration.operator!r} is neither Equal nor Exists")
    if toleration.effect not in _EFFECTS:
        raise MusterError(f"the effect {toleration.effect!r} is not one of {', '.join(_EFFECTS[1:])}")
    if toleration.operator == "Exists" and toleration.value:
        raise MusterError("the operator Exists takes no value")
    if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
        raise MusterError("tolerationSeconds needs the effect NoExecute")
    if toleration.key:
        check_labels({toleration.key: toleration.value})
    elif toleration.operator != "Exists":
        raise MusterError("an empty key needs the operator Exists")


def _check_amounts(resource: tuple[str, int | str | None, int | str | None]) -> None:
    name, *amounts = resource
    if name not in _RESOURCES and "/" not in str(name) and not str(name).startswith("hugepages-"):
        raise MusterError(f"there is no such resource; the usual ones are {', '.join(_RESOURCES)}")
    known: list[Fraction] = [quantity.parse(amount) for amount in amounts if amount is not None]
    if min(known) < 0:
        raise MusterError("an amount cannot be negative")
    if known != sorted(known):
        raise MusterError("the request is above the limit")
