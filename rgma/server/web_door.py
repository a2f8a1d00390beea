"""The web page's files. They hold no data, so they need no token."""

from functools import cache
from pathlib import Path

import xxhash
from aiohttp import web

from rgma.model.errors import PermanentError, quoted

_FOLDER = Path(__file__).parents[1] / "web"
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two, the browser throws if any code turns text into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # Or an upgrade could leave a browser with modules of two versions.
}


async def web_file(request: web.BaseRequest) -> web.Response:
    if (file := _files().get(request.path)) is None:
        raise PermanentError("not_found", f"There is no {quoted(request.path)}. The web page is at /.")
    body = file.read_bytes()
    tag = xxhash.xxh3_64_hexdigest(body)
    headers = _HEADERS | {"ETag": f'"{tag}"'}
    if any(known.value == tag for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=_MEDIA_TYPES[file.suffix], charset="utf-8", headers=headers)


@cache
def _files() -> dict[str, Path]:
    """A request picks from this list, so no path of a caller's reaches the disk."""
    found = (file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES)
    return {"/": _FOLDER / "index.html"} | {f"/web/{file.relative_to(_FOLDER)}": file for file in found}
