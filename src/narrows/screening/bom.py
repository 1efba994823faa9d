"""A model's bill of materials, in CycloneDX 1.6. Digests are measured; all else is as stated."""

import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from narrows import __version__
from narrows.contract.canonical import Object
from narrows.screening import pins, weights

Name = Annotated[str, Meta(pattern=r"\S", description="Give it a name.")]


class Part(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    version: str = ""
    path: str = ""  # its files, if they are here
    url: str = ""
    license: str = ""


class Evaluation(Struct, frozen=True, forbid_unknown_fields=True):
    metric: Name
    value: int | float | str
    dataset: str = ""


class Robustness(Struct, frozen=True, forbid_unknown_fields=True):
    """What was done in training against injection. A kernel can record it, and not check it."""

    method: Name
    source: str = ""


class Facts(Struct, frozen=True, forbid_unknown_fields=True):
    model: Part
    base: Part | None = None
    adapters: list[Part] = []
    datasets: list[Part] = []
    evaluations: list[Evaluation] = []
    robustness: list[Robustness] = []


def bom(facts: Facts, folder: Path) -> Object:
    """Paths start from `folder`."""
    models = {"base": facts.base} if facts.base else {}
    models |= {f"adapter-{n}": part for n, part in enumerate(facts.adapters, 1)}
    datasets = {f"dataset-{n}": part for n, part in enumerate(facts.datasets, 1)}
    subject = _component("model", facts.model, folder, "machine-learning-model")
    subject["modelCard"] = _card(facts, list(datasets))
    components = [_component(*each, folder, "machine-learning-model") for each in models.items()]
    components += [_component(*each, folder, "data") for each in datasets.items()]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            "tools": {
                "components": [{"type": "application", "name": "narrows", "version": __version__}]
            },
            "component": subject,
        },
        "components": components,
        "dependencies": [{"ref": "model", "dependsOn": [*models, *datasets]}],
    }


def _component(ref: str, part: Part, folder: Path, kind: str) -> Object:
    properties = {"role": ref.partition("-")[0]}
    component: Object = {
        "type": kind,
        "bom-ref": ref,
        "name": part.name,
        "version": part.version,
        "licenses": part.license and [{"license": {"name": part.license}}],
        "externalReferences": part.url and [{"type": "distribution", "url": part.url}],
    }
    if part.path:
        path = folder / Path(part.path).expanduser()
        hashed = pins.hashes(path)
        component["components"] = [
            {"type": "file", "name": name, "hashes": [{"alg": "SHA-256", "content": sha256}]}
            for name, sha256 in hashed.items()
        ]
        properties["digest"] = pins.combined(hashed)
        if kind != "data":
            properties["format"] = " ".join(weights.faults(pins.files(path))) or "non-executable"
    component["properties"] = [{"name": f"narrows:{n}", "value": v} for n, v in properties.items()]
    return {name: value for name, value in component.items() if value}


def _card(facts: Facts, datasets: list[str]) -> Object:
    metrics = [
        {"type": each.metric, "value": str(each.value)}
        | ({"slice": each.dataset} if each.dataset else {})
        for each in facts.evaluations
    ]
    stated = [
        f"{each.method} ({each.source})" if each.source else each.method
        for each in facts.robustness
    ]
    return {
        "modelParameters": {"datasets": [{"ref": ref} for ref in datasets]},
        "quantitativeAnalysis": {"performanceMetrics": metrics},
        "properties": [
            {"name": "narrows:robustness", "value": each} for each in stated or ["none stated"]
        ],
    }
