"""A stand-in for the Hugging Face Hub on this machine, for `HF_ENDPOINT`."""

import contextlib
import hashlib
import http.server
import io
import json
import re
import threading
import urllib.parse

from PIL import Image

from tests.data.samples import noise


@contextlib.contextmanager
def loopback_hub(repositories):
    """Serves {repository: {file name: content}}, for models or data sets, and yields its address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
            content, commit = None, "1" * 40
            if match := re.fullmatch(
                r"/(?:api/)?(?:datasets/)?(.+?)/(?:revision|resolve)/([^/]+)/?(.*)", path
            ):
                repository, revision, file = match.groups()
                commit = revision if len(revision) == 40 else commit
                if (files := repositories.get(repository)) is not None:
                    listing = {"id": repository, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
                    content = files.get(file) if file else json.dumps(listing).encode()
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content := content or b"")))
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def parquet_repository(images):
    """The Hub's usual layout of a labelled image set, from {"class/file name": encoded image}."""
    import pyarrow
    from pyarrow import parquet

    names = sorted({path.split("/")[0] for path in images}, reverse=True)
    table = pyarrow.table(
        {
            "image": [{"bytes": content, "path": path.split("/")[1]} for path, content in images.items()],
            "label": [names.index(path.split("/")[0]) for path in images],
        },
        metadata={"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})},
    )
    parquet.write_table(table, buffer := io.BytesIO())
    return {"README.md": b"", "data/train-00000-of-00001-0123abcd.parquet": buffer.getvalue()}


def siri_whu_stand_in(count=10):
    """Repositories for `loopback_hub` that hold a tiny generated `tfds:siri_whu`, and its pixels by path."""
    pixels = {
        f"{name}/{index + 1:04}.tif": noise((number, index), 16, 16)
        for number, name in enumerate(("harbor", "idle_land", "pond"))
        for index in range(count)
    }
    encoded = {}
    for path, image in pixels.items():
        Image.fromarray(image).save(buffer := io.BytesIO(), "TIFF")
        encoded[path] = buffer.getvalue()
    return {"jonathan-roberts1/SIRI-WHU": parquet_repository(encoded)}, pixels
