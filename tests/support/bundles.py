"""The sample fault bundle, and edited copies of it in the current folder."""

import json
import zipfile
from pathlib import Path

SAMPLE = Path(__file__).parents[2] / "fixtures" / "bundle-v1.zip"


def sample_members():
    with zipfile.ZipFile(SAMPLE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edited_sample(members=None, method=zipfile.ZIP_DEFLATED, **keys):
    """With these keys in its manifest, and these members. One that is None is left out."""
    held = sample_members()
    held["bundle.json"] = json.dumps(json.loads(held["bundle.json"]) | keys)
    with zipfile.ZipFile("edited.zip", "w", method, compresslevel=1) as archive:
        for name, data in (held | (members or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return Path("edited.zip")
