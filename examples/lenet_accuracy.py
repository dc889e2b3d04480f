"""Measure lenet-qat's accuracy through HTTP, on the digits that it was not trained on.

Needs: pip install httpx mlxtend, and `oarlock serve models` running.
"""

import argparse

import httpx
import numpy as np
from mnist_digits import digits


def classify(client, image):
    reply = client.post("/predict", json={"model": "lenet-qat", "input": [image.tolist()]})
    if reply.is_error:
        raise SystemExit(f"The server answered {reply.status_code}: {reply.text}")
    return np.argmax(reply.json()["outputs"]["probabilities"]["data"][0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="http://localhost:8000")
    url = parser.parse_args().url
    images, labels = digits(held_out=True)
    try:
        with httpx.Client(base_url=url) as client:
            right = sum(classify(client, image) == label for image, label in zip(images, labels, strict=True))
    except httpx.TransportError as error:
        raise SystemExit(f"No answer from {url} ({error}). Start `oarlock serve models` first.") from None
    print(f"{right} of {len(labels)} held-out digits right: {right / len(labels):.1%}")


if __name__ == "__main__":
    main()
