"""Send an array, a picture and sparse points to the example models with `oarlock.Client`.

Needs: Oarlock installed, and `oarlock serve models` running.
"""

import sys
from pathlib import Path

import numpy as np

import oarlock

with oarlock.Client(*sys.argv[1:2]) as client:
    enlarged = client.predict("super-resolution", image=np.zeros((1, 1, 8, 8), np.float32))
    print("enlarged to", enlarged["output"].shape)

    digit = client.predict("lenet-qat", image=Path(__file__).with_name("digit.png"))
    print("the digit is", digit["probabilities"].argmax())

    points = oarlock.Coo(indices=np.array([[0, 0], [4, 20], [6, 9]]), values=np.ones((2, 3), np.float32))
    print("sparse points gave", client.predict("sparse-conv", points)["output"].shape)
