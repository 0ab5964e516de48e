"""The ZIP archive that TFLite's metadata tools append to a model, with files such as its labels."""

import io
import zipfile

from ringcheck.convert.reader import MAX_MODEL_BYTES
from ringcheck_protocol.errors import InputError


def with_associated_files(flatbuffer: bytes, source_data: bytes, source: str) -> bytes:
    """The flatbuffer, followed by the source's archive if it has a sound one."""
    stream = io.BytesIO(flatbuffer)
    try:
        with zipfile.ZipFile(io.BytesIO(source_data)) as old:
            if sum(member.file_size for member in old.infolist()) > MAX_MODEL_BYTES:
                raise InputError(f"{source}: its associated files pass {MAX_MODEL_BYTES:,} bytes")
            stream.seek(0, io.SEEK_END)
            # It is written anew because its offsets count from the start of the model.
            with zipfile.ZipFile(stream, "w") as new:
                for member in old.infolist():
                    with old.open(member) as file:
                        new.writestr(zipfile.ZipInfo(member.filename), file.read(member.file_size))
    except InputError:
        raise
    except Exception:  # There is none, or weights look like one. `zipfile` raises many kinds.
        return flatbuffer
    return stream.getvalue()
