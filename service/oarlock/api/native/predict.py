"""POST /predict."""

from typing import Any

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
from oarlock.serving.request import Request
from oarlock.spec.signature import Signature


class Predict(Routes):
    operations = (OPERATION,)

    def handler(self, path: str) -> Handler | None:
        return self._predict if path == "/predict" else None

    async def _predict(self, exchange: Exchange) -> None:
        submission = await read_submission(self.core, exchange, PredictRequest)
        file = wanted_file(exchange.headers.get(b"accept"))
        envelope, signature = submission.envelope, submission.servable.signature
        if type(submission.servable) is OcrPipeline:
            raise InvalidInput(NO_TENSORS)
        if envelope.inputs is not None and envelope.input is not None:
            raise InvalidInput("The body has both `input` and `inputs`; send one.")
        if envelope.outputs and (submission.parts is not None or "outputs" in submission.query):
            envelope.outputs = _split_at_commas(envelope.outputs, signature)
        if file:
            check_file_request(file, envelope, signature)
        request: Request[Any] = Request(outputs=envelope.outputs)
        if holds_items(submission):
            request.items, request.options = await items_of(submission, exchange), envelope.options()
            if request.items[0].kind == "rows":
                return await predict_rows(self.engine, exchange, envelope, request, signature, file)
        else:
            await read_inputs(self.core, exchange, submission, request)
        if envelope.keep or file:
            refuse_what_is_for_rows(envelope.options(), file)
        del submission  # The files and parsed lists must not wait in the queue beside their tensors.
        reply = await self.engine.answer(exchange.call, request)
        if file:
            return await reply_file(exchange, envelope, reply, file, signature, self.engine.offload)
        return await reply_json(exchange, envelope, reply)


def _split_at_commas(listed: list[str], signature: Signature) -> list[str]:
    """Commas part names, except in an output's own name."""
    return [name for text in listed for name in ([text] if text in signature.outputs else text.split(","))]
