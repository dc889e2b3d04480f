"""POST /predict."""

from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.native.media import wanted_file
from oarlock.api.native.predict_inputs import holds_items, read_inputs
from oarlock.api.native.predict_reply import check_file_request, reply_file, reply_json
from oarlock.api.native.predict_rows import predict_rows, refuse_what_is_for_rows
from oarlock.api.native.predict_schema import OPERATION, PredictRequest
from oarlock.api.native.submission import read_submission
from oarlock.api.native.submitted_items import items_of
from oarlock.errors import InvalidInput
from oarlock.serving.pipelines.ocr import NO_TENSORS, OcrPipeline
from oarlock.spec.signature import Signature


class Predict(Routes):
    operations = (OPERATION,)

    def handler(self, path: str) -> Handler | None:
        return self._predict if path == "/predict" else None

    async def _predict(self, exchange: Exchange) -> None:
        submission = await read_submission(self.core, exchange, PredictRequest)
        file = wanted_file(exchange.headers.get(b"accept"))
        request, signature = submission.request, submission.servable.signature
        if type(submission.servable) is OcrPipeline:
            raise InvalidInput(NO_TENSORS)
        if request.inputs is not None and request.input is not None:
            raise InvalidInput("The body has both `input` and `inputs`; send one.")
        if request.outputs and (submission.parts is not None or "outputs" in submission.query):
            request.outputs = _split_at_commas(request.outputs, signature)
        if file:
            check_file_request(file, request, signature)
        items = await items_of(submission, exchange.call) if holds_items(submission) else None
        if items and items[0].kind == "rows":
            return await predict_rows(self.engine, exchange, request, signature, items, file)
        if request.keep or file:
            refuse_what_is_for_rows(request.options(), file)
        if items:
            tensors, remarks = await self.engine.tensors_of(exchange.call, items, request.options())
            given = dict(tensors)
            del tensors
        else:
            given, remarks = await read_inputs(self.core, exchange.call, submission), {}
        del submission, items  # The files and parsed lists must not wait in the queue beside their tensors.
        outputs = await self.engine.infer(exchange.call, given, request.outputs)
        if file:
            return await reply_file(exchange, request, outputs, remarks, file, signature, self.engine.offload)
        return await reply_json(exchange, request, outputs, remarks)


def _split_at_commas(listed: list[str], signature: Signature) -> list[str]:
    """Commas part names, except in an output's own name."""
    return [name for text in listed for name in ([text] if text in signature.outputs else text.split(","))]
