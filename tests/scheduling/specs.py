"""Parts of a Placement's spec, and of a cluster's."""


def labelled(**labels):
    return [{"requiredClusterSelector": {"labelSelector": {"matchLabels": labels}}}]


def cel(*expressions):
    return [{"requiredClusterSelector": {"celSelector": {"celExpressions": list(expressions)}}}]


def built_in(name, weight=1):
    return {"scoreCoordinate": {"builtIn": name}, "weight": weight}


def add_on(weight=1):
    source = {"resourceName": "load", "scoreName": "free"}
    return {"scoreCoordinate": {"type": "AddOn", "addOn": source}, "weight": weight}


def exact(*configurations):
    return {"mode": "Exact", "configurations": list(configurations)}


def grouped(size="100%", **groups):
    entries = [
        {"groupName": name, "groupClusterSelector": {"labelSelector": {"matchLabels": labels}}}
        for name, labels in groups.items()
    ]
    return {"groupStrategy": {"clustersPerDecisionGroup": size, "decisionGroups": entries}}


def over(key, skew=1, strict=False, type="Label"):
    when = "DoNotSchedule" if strict else "ScheduleAnyway"
    return {"topologyKey": key, "topologyKeyType": type, "maxSkew": skew, "whenUnsatisfiable": when}


def spread(*constraints):
    return {"spreadConstraints": list(constraints)}


def taint(effect="NoSelect", key="gpu", **more):
    return {"key": key, "effect": effect, **more}
