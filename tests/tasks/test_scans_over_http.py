"""Scans through a real server, which must answer as it does for the tensors that `hard_voxelize` gives."""

import base64
import subprocess
import sys

import numpy as np
import pytest
from paddle import nn, sparse

import oarlock
from backends.paddle.exports import export
from support.scans import hard_voxelize, lidar
from support.server import ROOT, Server, arrays

pytestmark = pytest.mark.filterwarnings("ignore")

KITTI = {"voxel_size": [0.05, 0.05, 0.1], "range": [0, -40, -3, 70.4, 40, 1]}
COARSE = {"voxel_size": [4, 4, 1], "range": [-32, -32, -3, 32, 32, 1]}


def upload(server, model, data, **query):
    return server.http.post("/predict", params={"model": model, **query}, files={"scan": ("scan.bin", data)})


def post(server, model, scans, **more):
    encoded = [base64.b64encode(scan).decode() for scan in scans]
    return server.http.post("/predict", json={"model": model, "input": {"scan": encoded, **more}})


def test_the_example_model_takes_the_example_scan(examples, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/simulate_scan.py", tmp_path / "scan.bin"], check=True)
    points = np.fromfile(tmp_path / "scan.bin", "<f4").reshape(-1, 4)
    voxels, cells, counts = hard_voxelize(points, **KITTI)
    tensors = {
        "voxels": voxels.sum(axis=1) / np.float32(counts[:, None]),
        "coors": np.pad(cells, [(0, 0), (1, 0)]),
    }
    heatmap = arrays(upload(examples, "voxel-backbone", points.tobytes()))["heatmap"]
    np.testing.assert_array_equal(heatmap, examples.predict("voxel-backbone", tensors)["heatmap"])


def test_five_fields_are_refused_until_the_request_says_so(examples):
    scans = [lidar(2000, 5, seed) for seed in range(2)]
    refusal = upload(examples, "voxel-backbone", scans[0].tobytes())
    assert refusal.status_code == 400 and "plainly have 5 fields" in refusal.json()["error"]
    alone = [arrays(upload(examples, "voxel-backbone", scan[:, :4].tobytes()))["heatmap"] for scan in scans]
    together = arrays(post(examples, "voxel-backbone", scans, fields=5))["heatmap"]
    np.testing.assert_array_equal(together, np.concatenate(alone))
    told = upload(examples, "voxel-backbone", scans[0].tobytes(), fields=5)
    np.testing.assert_array_equal(arrays(told)["heatmap"], alone[0])


def test_the_reply_says_how_many_points_were_used_and_none_is_an_error(examples):
    points = lidar(2000, 4)
    reply, used = (
        upload(examples, "voxel-backbone", points.tobytes()).json(),
        hard_voxelize(points, **KITTI)[2].sum(),
    )
    assert (reply["points_sent"], reply["points_used"]) == ([2000], [used])
    with oarlock.Client(examples.url) as client:
        assert client.predict("voxel-backbone", scan=points.tobytes()).points_used == [used]
    refusal = upload(examples, "voxel-backbone", (points * np.float32([1000, 1000, 1000, 1])).tobytes())
    assert refusal.status_code == 400 and "check their units" in refusal.json()["error"]


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08", b"\xff\xd8\xff"])
def test_a_raw_scan_may_begin_like_another_kind_of_file(examples, start):
    data = start + lidar(500, 4).tobytes()[3:]
    reply = examples.http.post(
        "/predict?model=voxel-backbone", content=data, headers={"content-type": "application/octet-stream"}
    )
    np.testing.assert_equal(arrays(reply), arrays(upload(examples, "voxel-backbone", data)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, conv = tmp_path_factory.mktemp("scans"), sparse.nn.SubmConv3D(4, 2, 3)

    def encoder(voxels, counts, coors):
        means = voxels.sum(axis=1) / counts.astype("float32").unsqueeze(1)
        return conv(sparse.sparse_coo_tensor(coors.transpose([1, 0]), means, [1, 5, 16, 16, 4])).to_dense()

    shapes = {"voxels": [-1, 5, 4], "counts": ("int32", [-1]), "coors": ("int32", [-1, 4])}
    export(root / "encoder", encoder, [conv], **shapes)
    for name in ("raw", "too-few-fields"):
        export(root / name, nn.functional.relu, points=[-1, 4])
    for name, scan in {"encoder": COARSE, "raw": {"fields": 5}, "too-few-fields": {"fields": 3}}.items():
        (root / name / "model.yaml").write_text(f"scan: {scan}\n")
    with Server(root) as server:
        yield server


def test_a_model_with_its_own_voxel_encoder_gets_voxels_counts_and_coordinates(server):
    points = lidar(3000, 4)
    voxels, cells, counts = hard_voxelize(points, **COARSE)
    tensors = {"voxels": voxels, "counts": counts, "coors": np.pad(cells, [(0, 0), (1, 0)])}
    np.testing.assert_equal(arrays(post(server, "encoder", [points])), server.predict("encoder", tensors))
    assert post(server, "encoder", [points, points]).status_code == 400


def test_a_model_that_takes_raw_points_gets_their_leading_fields(server):
    points = lidar(100, 5)
    [answer] = arrays(upload(server, "raw", points.tobytes())).values()
    np.testing.assert_array_equal(answer, points[:, :4].clip(0))


def test_settings_that_cannot_be_honoured_stop_the_load(server):
    [entry] = server.models("too-few-fields")
    assert "scan.fields cannot be honoured" in entry["error"]
