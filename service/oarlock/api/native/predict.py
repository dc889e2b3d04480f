"""POST /predict."""

from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.native.media import wanted_file
from oarlock.api.native.predict_inputs import read_inputs
from oarlock.api.native.predict_reply import check_file_request, reply_file, reply_json
from oarlock.api.native.predict_schema import OPERATION, PredictRequest
from oarlock.api.native.submission import read_submission
from oarlock.spec.signature import Signature


class Predict(Routes):
    operations = (OPERATION,)

    def handler(self, path: str) -> Handler | None:
        return self._predict if path == "/predict" else None

    async def _predict(self, exchange: Exchange) -> None:
        file = wanted_file(exchange.headers.get(b"accept"))
        submission = await read_submission(self.core, exchange, PredictRequest)
        request, signature = submission.request, submission.servable.signature
        if request.outputs and (submission.parts is not None or "outputs" in submission.query):
            request.outputs = _split_at_commas(request.outputs, signature)
        if file:
            check_file_request(file, request, signature)
        given, remarks = await read_inputs(self.core, exchange.call, submission)
        del submission  # The files and parsed lists must not wait in the queue beside their tensors.
        outputs = await self.engine.infer(exchange.call, given, request.outputs)
        if file:
            await reply_file(exchange, request, outputs, file, signature, self.engine.offload)
        else:
            await reply_json(exchange, request, outputs, remarks)


def _split_at_commas(listed: list[str], signature: Signature) -> list[str]:
    """Commas part names, except in an output's own name."""
    return [name for text in listed for name in ([text] if text in signature.outputs else text.split(","))]
