"""Pure: what is wrong with a ClusterManager or Klusterlet, in the parts that they share. Each finding names a field."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from typing import Any

import msgspec

from muster.api.conditions import condition
from muster.api.meta import Condition, Json, LabelSelector, Object
from muster.api.operator import APPLIED, ARGUMENTS, SUPPORTED, Features, ResourcePolicy
from muster.api.pods import NodePlacement, PodToleration
from muster.errors import MusterError
from muster.formats import quantity
from muster.install.pods import check_image
from muster.kube.selectors import matcher

_OCM_IMAGES = ("registration", "work", "placement", "addon-manager", "registration-operator")
_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")


class Gate(Enum):
    """What Muster makes of one of OCM's feature gates."""

    ON = "on unless disabled"
    OFF = "off unless enabled"
    ALWAYS = "always on"
    NEVER = "not implemented"


def is_ocm_image(image: str) -> bool:
    """By its last name alone, so that a mirror's copy counts."""
    return not image or image.partition("@")[0].rpartition("/")[2].partition(":")[0] in _OCM_IMAGES


def check_labels(labels: dict[str, str]) -> None:
    matcher(LabelSelector(labels))


def annotation(key: str) -> str:
    return f"metadata.annotations[{key}]"


@dataclass
class Review:
    invalid: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # Unsupported, and going on without it would be wrong.
    skipped: list[str] = field(default_factory=list)  # Unsupported, and the rest works without it.
    unknown_gates: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.invalid and not self.refused

    def conditions(self) -> list[Condition]:
        gates, unsupported = ", ".join(self.unknown_gates), "; ".join(self.refused + self.skipped)
        found = [
            condition(
                "ValidFeatureGates", False, "InvalidFeatureGatesExisting", f"Unknown, and ignored: {gates}"
            )
            if gates
            else condition("ValidFeatureGates", True, "FeatureGatesAllValid", "Every feature gate is known"),
            condition(SUPPORTED, False, "UnsupportedSettings", unsupported)
            if unsupported
            else condition(SUPPORTED, True, "AllSettingsSupported", "Every setting is in effect"),
        ]
        if not self.passed:
            reason = "InvalidSpec" if self.invalid else "UnsupportedSettings"
            message = "; ".join(self.invalid + self.refused)
            found.append(condition(APPLIED, False, reason, f"Nothing was changed. {message}"))
        return found

    def check(self, path: str, test: Callable[[Any], object], value: Any) -> None:
        try:
            test(value)
        except MusterError as error:
            self.invalid.append(f"{path}: {error}")

    def choice(self, obj: Object, key: str, *choices: str) -> str:
        """An annotation's value. The first choice is the default."""
        value = obj.metadata.annotations.get(key, choices[0])
        if value not in choices:
            self.invalid.append(f"{annotation(key)}: {value!r} is not one of {', '.join(choices)}")
        return value

    def gates(self, path: str, features: Features | None, known: Mapping[str, Gate]) -> set[str]:
        """Returns the gates that are on."""
        on = {name for name, gate in known.items() if gate in (Gate.ON, Gate.ALWAYS)}
        for each in features.feature_gates if features else []:
            name, wanted = each.feature, each.mode == "Enable"
            on = on | {name} if wanted else on - {name}
            if name not in known:
                self.unknown_gates.append(f"{name} in {path}.featureGates")
            elif known[name] is (Gate.NEVER if wanted else Gate.ALWAYS):
                self.skipped.append(f"{path}.featureGates: {name} is {known[name].value} in Muster")
        return on

    def image(self, own: str, used: str, images: Mapping[str, str]) -> str:
        """The image to run, which is in the field `used`. `images` has every field's value."""
        image = own if is_ocm_image(images[used]) else images[used]
        self.check(f"spec.{used}", check_image, image)
        for name, other in images.items():
            if other != image and not is_ocm_image(other):
                self.skipped.append(f"spec.{name}: Muster runs one image, that of spec.{used}")
        return image

    def arguments(
        self, obj: Object, command: list[str], check: Callable[[list[str]], None] | None
    ) -> list[str]:
        """The command with the options that the object adds to it."""
        try:
            more = shlex.split(obj.metadata.annotations.get(ARGUMENTS, ""))
        except ValueError as error:
            self.invalid.append(f"{annotation(ARGUMENTS)}: {error}")
            return command
        if more and check and self.passed:
            self.check(annotation(ARGUMENTS), check, command + more)
        return command + more

    def placement(self, placement: NodePlacement | None) -> Json:
        """Returns those fields of a pod."""
        if placement is None:
            return {}
        self.check("spec.nodePlacement.nodeSelector", check_labels, placement.node_selector)
        for index, each in enumerate(placement.tolerations):
            self.check(f"spec.nodePlacement.tolerations[{index}]", _check_toleration, each)
        fields: Json = msgspec.to_builtins(placement)
        return fields

    def resources(self, policy: ResourcePolicy | None, default: dict[str, str]) -> Json:
        path, policy = "spec.resourceRequirement.resourceRequirements", policy or ResourcePolicy()
        given = policy.resource_requirements
        if policy.type != "ResourceRequirement":
            if given and (given.requests or given.limits):
                self.skipped.append(f"{path}: it counts only with the type ResourceRequirement")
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


def _check_toleration(each: PodToleration) -> None:
    if each.operator not in ("", "Equal", "Exists"):
        raise MusterError(f"the operator {each.operator!r} is neither Equal nor Exists")
    if each.effect not in _EFFECTS:
        raise MusterError(f"the effect {each.effect!r} is not one of {', '.join(_EFFECTS[1:])}")
    if each.operator == "Exists" and each.value:
        raise MusterError("the operator Exists takes no value")
    if each.toleration_seconds is not None and each.effect != "NoExecute":
        raise MusterError("tolerationSeconds needs the effect NoExecute")
    if each.key:
        check_labels({each.key: each.value})
    elif each.operator != "Exists":
        raise MusterError("an empty key needs the operator Exists")


def _check_amounts(stated: tuple[str, int | str | None, int | str | None]) -> None:
    name, *amounts = stated
    if name not in _RESOURCES and "/" not in str(name) and not str(name).startswith("hugepages-"):
        raise MusterError(f"there is no such resource; the usual ones are {', '.join(_RESOURCES)}")
    known: list[Fraction] = [quantity.parse(each) for each in amounts if each is not None]
    if min(known) < 0:
        raise MusterError("an amount cannot be negative")
    if known != sorted(known):
        raise MusterError("the request is above the limit")
