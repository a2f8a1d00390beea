"""What InfluxDB's clients call to write: `/write`, `/api/v2/write`, and `/query` to make a database."""

import gzip
import io
import re
import zlib
from functools import partial
from urllib.parse import parse_qs

import pyarrow as pa
from aiohttp import web

from rgma.engine.engine import Engine
from rgma.engine.limits import megabytes
from rgma.engine.points import make_vdb, write_points
from rgma.files.line_protocol import NANOSECONDS
from rgma.model.caller import Principal
from rgma.model.errors import PermanentError, quoted
from rgma.model.table import DEFAULT_VDB
from rgma.server import options
from rgma.server.bodies import Bodies
from rgma.server.replies import json_reply

_PARAMETERS = ("db", "bucket", "precision", "org", "orgID", "rp", "consistency")
_CREATE_DATABASE = re.compile(r'\s*CREATE\s+DATABASE\s+("?)([^"\s;]+)\1[\s;]*', re.IGNORECASE)
_READ_ON_THE_LOOP = 2 << 10
_LONGEST_QUERY = 4 << 10


class InfluxDoor:
    def __init__(self, engine: Engine, bodies: Bodies) -> None:
        self._engine, self._bodies = engine, bodies
        self._limit = megabytes(engine.limits.batch_mb)

    async def write(self, request: web.BaseRequest, principal: Principal, name: str) -> web.StreamResponse:
        if name not in ("", "v2/write"):
            raise PermanentError("not_found", f"There is no {quoted(request.path)}.")
        options.check_known(request, _PARAMETERS)
        if "Rgma-Sequence" in request.headers:
            raise options.invalid("Line protocol cannot be sent with Rgma-Sequence. /bulk can.")
        query = request.query
        if (precision := query.get("precision") or "ns") not in NANOSECONDS:
            raise options.invalid(f"precision is one of {', '.join(NANOSECONDS)}, not {quoted(precision)}.")
        vdb = query.get("db") or query.get("bucket", "").partition("/")[0] or DEFAULT_VDB
        is_packed = request.headers.get("Content-Encoding", "").lower() == "gzip"
        async with self._bodies.file(request, self._limit, "limits.batch_mb", None, "gzip") as body:
            text = partial(self._unpacked, body) if is_packed else body.read
            is_small = not is_packed and body.size() <= _READ_ON_THE_LOOP
            await write_points(self._engine, principal, vdb, text, precision, is_small)
        return web.Response(status=204)

    def _unpacked(self, body: pa.NativeFile) -> bytes:
        text = io.BytesIO()
        try:
            with gzip.open(body) as packed:
                while text.write(packed.read(1 << 20)):
                    if text.tell() > self._limit:
                        raise PermanentError("too_large", "Unpacked, the body is over limits.batch_mb.")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise PermanentError("invalid_data", f"The body is not valid gzip: {error}.") from None
        return text.getvalue()

    async def query(self, request: web.BaseRequest, principal: Principal, _: str) -> web.StreamResponse:
        form = parse_qs((await self._bodies.text(request, _LONGEST_QUERY, "/query")).decode(errors="replace"))
        if not (found := _CREATE_DATABASE.fullmatch(request.query.get("q") or form.get("q", [""])[0])):
            raise PermanentError("unsupported", "/query takes only CREATE DATABASE. Send SQL to /sql.")
        await make_vdb(self._engine, principal, found[2])
        return json_reply({"results": [{"statement_id": 0}]})
