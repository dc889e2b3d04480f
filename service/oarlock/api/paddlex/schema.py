"""The bodies of POST /paddlex/NAME/ocr."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.errors import InvalidInput, quote
from oarlock.tasks.ocr.settings import LONGEST_SIDE, Overrides, SideRule

Share = Annotated[float, Field(ge=0, le=1)]
Lacking = Annotated[bool | None, Field(description="Refused when it is true.")]
_LACKING = {"use_doc_orientation_classify", "use_doc_unwarping", "return_word_box"}


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class PaddlexRequest(_Camel):
    """What is left out or null is as the export says. Any other key is refused unless it is null or false."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    file: str = Field(description="A picture, TIFF or PDF in base64. No URL is fetched.")
    file_type: Literal[0, 1] | None = Field(None, description="Required: 0 for a PDF, 1 for a picture.")
    use_textline_orientation: bool | None = Field(None, description="On where the pipeline has an orienter.")
    text_det_limit_side_len: int | None = Field(None, ge=1, le=100 * LONGEST_SIDE)
    text_det_limit_type: SideRule | None = None
    text_det_thresh: Share | None = None
    text_det_box_thresh: Share | None = None
    text_det_unclip_ratio: float | None = Field(None, ge=0, le=100)
    text_rec_score_thresh: Share | None = None
    visualize: bool | None = Field(None, description="Add `ocrImage` and `inputImage` to each page.")
    log_id: str | None = Field(None, max_length=1000)
    use_doc_orientation_classify: Lacking = None
    use_doc_unwarping: Lacking = None
    return_word_box: Lacking = None

    def check_switches(self) -> None:
        lacking = self.model_dump(include=_LACKING, by_alias=True) | (self.model_extra or {})
        for key, value in lacking.items():
            if value is not None and value is not False:
                raise InvalidInput(f"Oarlock lacks the option {quote(key)}; leave it out, or send false.")

    def overrides(self, can_orient: bool) -> Overrides:
        if self.use_textline_orientation and not can_orient:
            raise InvalidInput(
                "useTextlineOrientation needs a line-orientation model, and this pipeline has none."
            )
        return Overrides(
            self.text_det_limit_side_len,
            self.text_det_limit_type,
            self.text_det_thresh,
            self.text_det_box_thresh,
            self.text_det_unclip_ratio,
            False if can_orient and self.use_textline_orientation is False else None,
        )


class PaddlexStatus(_Camel):
    log_id: str
    error_code: int = Field(description="0, or the HTTP status.")
    error_msg: str


class PaddlexPage(_Camel):
    pruned_result: dict[str, Any] = Field(
        description="`rec_texts`, `rec_scores`, `rec_polys`, `rec_boxes`, `dt_polys`, and the settings used."
    )
    ocr_image: str | None = Field(None, description="A JPEG file in base64.")
    input_image: str | None = None


class PaddlexResult(_Camel):
    ocr_results: list[PaddlexPage]
    data_info: dict[str, Any] = Field(
        description="`type`, and `width` and `height` or `numPages` and `pages`."
    )


class PaddlexReply(PaddlexStatus):
    result: PaddlexResult


ERRORS: dict[int | str, dict[str, Any]] = {
    status: {**reply, "model": PaddlexStatus} for status, reply in INFERENCE_ERRORS.items() if status != 400
}
ERRORS[422] = {"description": "The body, an option or the file is refused.", "model": PaddlexStatus}

OPERATION: dict[str, Any] = {
    "path": "/paddlex/{name}/ocr",
    "summary": "Read text, for clients of PaddleX serving",
    "tags": ["PaddleX"],
    "response_model": PaddlexReply,
    "responses": ERRORS,
    "openapi_extra": {
        "parameters": [
            {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}, "example": "ocr"}
        ],
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": PaddlexRequest.model_json_schema()}},
        },
    },
}
