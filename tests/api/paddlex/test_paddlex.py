"""The keys here are those that PaddleX 3.7.2 gives; tests/references/paddlex_ocr.py compares them."""

import io
import socket
from base64 import b64decode, b64encode

import pytest
from PIL import Image

from support.ocr_fakes import bars, detector, recogniser
from support.ocr_models import write_settings
from support.ocr_pages import document, encrypted_pdf, saved
from support.onnx_models import save
from support.server import Server

PAGE = saved(bars())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    detector(folder / "det")
    recogniser(folder / "rec", "a")
    save(
        folder / "cls",
        "cls (float[N, 3, 48, 192] x) => (float[N, 2] y) { turned = Constant<value = float[2] {0, 1}>()"
        " zero = Constant<value = float {0.0}>() mean = ReduceMean<axes = [1, 2, 3]>(x) flat = Flatten(mean)"
        " nothing = Mul(flat, zero) y = Add(nothing, turned) }",
    )
    write_settings(folder / "cls", {"PostProcess": {"name": "ClsPostProcess"}})
    (folder / "plain").mkdir()
    (folder / "plain/pipeline.yaml").write_text("ocr: {detect: det, recognize: rec}")
    with Server(
        folder, env={"OARLOCK_API_KEY": "k"}, http={"headers": {"authorization": "Bearer k"}}
    ) as server:
        yield server


def post(server, data=PAGE, name="plain", **keys):
    return server.http.post(
        f"/paddlex/{name}/ocr", json={"file": b64encode(data).decode(), "fileType": 1, **keys}
    )


def pruned(server, **keys):
    return post(server, **keys).json()["result"]["ocrResults"][0]["prunedResult"]


def test_a_reply_has_the_form_of_paddlex(server):
    off = {"useDocUnwarping": False, "useDocOrientationClassify": None, "someLaterOption": False}
    polygon = [[29, 19], [211, 19], [211, 53], [29, 53]]
    result = {
        "model_settings": {"use_doc_preprocessor": False, "use_textline_orientation": False},
        "dt_polys": [polygon],
        "text_det_params": {
            "limit_side_len": 960,
            "limit_type": "max",
            "thresh": 0.3,
            "max_side_limit": 4000,
            "box_thresh": 0.6,
            "unclip_ratio": 2.0,
        },
        "text_type": "general",
        "textline_orientation_angles": [-1],
        "text_rec_score_thresh": 0.0,
        "return_word_box": False,
        "rec_texts": ["a"],
        "rec_scores": [pytest.approx(0.8)],
        "rec_polys": [polygon],
        "rec_boxes": [[29, 19, 211, 53]],
    }
    info = {"width": 256, "height": 128, "type": "image"}
    assert post(server, logId="mine", **off).json() == {
        "logId": "mine",
        "errorCode": 0,
        "errorMsg": "Success",
        "result": {"ocrResults": [{"prunedResult": result}], "dataInfo": info},
    }


@pytest.mark.parametrize(("kind", "file_type"), [("PDF", 0), ("TIFF", 1)])
def test_pages_after_the_tenth_are_read_too(server, kind, file_type):
    result = post(server, document([bars(0)] * 11 + [bars(2)], kind), fileType=file_type).json()["result"]
    assert [page["prunedResult"]["rec_texts"] for page in result["ocrResults"]] == [[]] * 11 + [["a", "a"]]
    sizes = [{"width": 256, "height": 128}] * 12
    assert result["dataInfo"] == {"numPages": 12, "pages": sizes, "type": kind.lower()}


def test_options_are_honoured(server):
    faint = saved(bars().point(lambda value: max(value, 112)))  # It scores about 0.6.
    assert pruned(server, data=faint, textDetBoxThresh=0.4)["rec_texts"] == ["a"]
    assert pruned(server, data=faint, textDetBoxThresh=0.9)["rec_texts"] == []
    assert pruned(server, data=faint, textDetBoxThresh=0.4, textDetThresh=0.9)["rec_texts"] == []
    assert pruned(server, textDetUnclipRatio=0)["rec_boxes"] == [[40, 30, 200, 42]]
    assert pruned(server, textDetLimitSideLen=32)["rec_texts"] == []  # The bar is then too thin.
    assert pruned(server, textDetLimitSideLen=32, textDetLimitType="min")["rec_texts"] == ["a"]
    strict = pruned(server, textRecScoreThresh=0.9)
    assert (len(strict["dt_polys"]), strict["rec_texts"], strict["rec_polys"]) == (1, [], [])
    turns = [pruned(server, name="ocr", useTextlineOrientation=wish) for wish in (None, True, False)]
    assert [result["textline_orientation_angles"] for result in turns] == [[1], [1], [-1]]


def test_visualize_adds_pictures(server):
    [page] = post(server, visualize=True).json()["result"]["ocrResults"]
    marked, plain = (Image.open(io.BytesIO(b64decode(page[key]))) for key in ("ocrImage", "inputImage"))
    assert (marked.format, marked.size) == ("JPEG", (256, 128))
    assert marked.getpixel((120, 53))[2] < 150 < plain.getpixel((120, 53))[2]


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        *(
            ({key: True}, 422, key)
            for key in ("useDocUnwarping", "useDocOrientationClassify", "returnWordBox", "someLaterOption")
        ),
        ({"useTextlineOrientation": True}, 422, "useTextlineOrientation needs a line-orientation model"),
        ({"textDetLimitType": "mean"}, 422, "textDetLimitType"),
        ({"file": 7}, 422, "file"),
        ({"fileType": None}, 422, "fileType"),
        ({"file": "not base64!"}, 422, "`file`"),
        ({"data": encrypted_pdf(), "fileType": 0}, 422, "encrypted PDF"),
        ({"name": "det"}, 422, "cannot ocr"),
        ({"name": "nobody"}, 404, "no model 'nobody'"),
    ],
    ids=range(12),
)
def test_an_error_comes_in_the_envelope_of_paddlex(server, keys, status, message):
    response = post(server, **keys)
    error = response.json()
    assert list(error) == ["logId", "errorCode", "errorMsg"]
    assert response.status_code == error["errorCode"] == status
    assert message in error["errorMsg"]


def test_no_url_is_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        error = post(server, file=f"http://127.0.0.1:{listener.getsockname()[1]}/a.png", logId="mine").json()
        assert (error["logId"], error["errorCode"], "fetches nothing" in error["errorMsg"]) == (
            "mine",
            422,
            True,
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_health_keys_metrics_and_openapi(server):
    assert server.http.get("/paddlex/ocr/health").json()["errorMsg"] == "Healthy"
    assert server.http.get("/paddlex/nobody/health").json()["errorCode"] == 404
    for method, route in (("POST", "ocr"), ("GET", "health")):
        refused = server.http.request(method, f"/paddlex/ocr/{route}", headers={"authorization": "Bearer x"})
        assert refused.json()["errorCode"] == 401
    before = server.metric("oarlock_requests_total", model="plain")
    post(server)
    assert server.metric("oarlock_requests_total", model="plain") == before + 1
    operation = server.http.get("/openapi.json").json()["paths"]["/paddlex/{name}/ocr"]["post"]
    assert "textDetThresh" in operation["requestBody"]["content"]["application/json"]["schema"]["properties"]


def test_a_request_with_overrides_is_counted_and_recorded_as_a_case_that_holds(oarlock, tmp_path):
    models, cases = tmp_path / "models", tmp_path / "cases"
    detector(models / "det")
    recogniser(models / "rec", "a")
    (models / "plain").mkdir()
    (models / "plain/pipeline.yaml").write_text("ocr: {detect: det, recognize: rec}")
    with Server(models, "--record-dir", cases, "--record-share", 1) as server:
        grown, usual = (pruned(server, **keys)["dt_polys"] for keys in ({"textDetUnclipRatio": 4}, {}))
        assert grown != usual
        assert server.metric("oarlock_requests_total", model="plain", outcome="ok") == 2
    ran = oarlock("verify", models / "plain", "--cases", cases / "plain", "--json")
    assert (ran.status, len(ran.json["models"][0]["golden"])) == (0, 2)
