"""An image with this machine's Python and pip, at /opt/bin."""

import io
import tarfile

import engine
from builder import Image


def python_image():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True, format=tarfile.GNU_FORMAT) as tar:
        engine.add_python(tar, "opt/bin", "/usr/lib/python3/dist-packages/pip")
    return Image(archive.getvalue(), env=["PATH=/opt/bin:/bin", "PYTHONHOME=/usr"], level=0)
