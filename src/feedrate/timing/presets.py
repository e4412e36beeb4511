"""The step times of MLPerf Storage's emulated accelerators, by its rules of June 2025."""

# The batch size, and the seconds that a step takes on it.
_STEPS = {
    "resnet50-a100": (400, 0.435),
    "resnet50-h100": (400, 0.224),
    "unet3d-a100": (7, 0.636),
    "unet3d-h100": (7, 0.323),
    "cosmoflow-a100": (1, 0.00551),
    "cosmoflow-h100": (1, 0.0035),
}
NAMES = tuple(_STEPS)


def record_seconds(name: object) -> float | None:
    """For each record, so that a preset means the same load whatever the batch size."""
    found = _STEPS.get(str(name).lower())
    return found[1] / found[0] if found else None
