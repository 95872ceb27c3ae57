"""Pin the running environment: `python envs/pin.py` rewrites the files beside it.

requirements.txt gets every package that robustpool needs, at its installed version, and
environment.yaml is derived from it. With --conda-only, requirements.txt stays as it is.
"""

import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HERE = Path(__file__).parent
# torch chooses these by platform and pins them itself.
LEFT_TO_TORCH = ("nvidia-", "cuda-", "triton")


def installed_pins() -> list[str]:
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    pending = [Requirement(line) for line in project["dependencies"]]
    seen: set[tuple[str, str]] = set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen and not name.startswith(LEFT_TO_TORCH):
                seen.add((name, extra))
                needs = map(Requirement, metadata.requires(name) or ())
                pending += [r for r in needs if not r.marker or r.marker.evaluate({"extra": extra})]
    names = sorted({name for name, _ in seen} - {"pip"})
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


def conda_environment(requirements: str) -> str:
    pins = [line for line in requirements.splitlines() if line and not line.startswith("#")]
    lines = [
        "# Written by pin.py from requirements.txt, so that conda and pip run the same libraries.",
        "channels: [conda-forge]",
        "dependencies:",
        f"  - python={(HERE.parent / '.python-version').read_text().strip()}",
        "  - pip",
        "  - pip:",
        *(f"      - {pin}" for pin in pins),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if "--conda-only" not in sys.argv:
        header = "# The versions that robustpool is tested with. pin.py writes this file."
        (HERE / "requirements.txt").write_text("\n".join([header, *installed_pins()]) + "\n")
    pinned = (HERE / "requirements.txt").read_text()
    (HERE / "environment.yaml").write_text(conda_environment(pinned))
