"""Serve the exports that a toolkit's script wrote, and compare the answers with the toolkit's own.

Usage, in Oarlock's test environment: python tests/references/compare_pictures.py FOLDER PHOTOS
"""

import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.picture_results import assert_alike
from support.server import Server, wait_for


def main(folder, photos):
    with Server(folder, wait=False) as server:
        wait_for(lambda: "have loaded or failed" in server.log, "the models", seconds=600)
        for path in sorted(Path(folder).glob("*/expected.json")):
            model, expected, worst = path.parent.name, json.loads(path.read_text()), {}
            for name, theirs in expected["results"].items():
                files = {"image": Path(photos, name).read_bytes()}
                query = {"model": model, **expected.get("options", {}).get(name, {})}
                reply = server.http.post(f"/{expected['route']}", params=query, files=files)
                assert reply.status_code == 200, reply.text
                for kind, size in assert_alike(reply.json()["results"][0], theirs).items():
                    worst[kind] = max(worst.get(kind, 0), size)
            assert worst, f"{model} found nothing to compare"
            sizes = ", ".join(f"{kind} within {size:.1e}" for kind, size in worst.items())
            print(f"{model}: {len(expected['results'])} photos, {sizes}")


if __name__ == "__main__":
    main(*sys.argv[1:])
