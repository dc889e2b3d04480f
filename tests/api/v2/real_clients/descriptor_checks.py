"""The server's descriptors, in one process with Triton's stubs and on the clients' protobuf release."""

import os
from importlib.resources import files

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_tools import protoc
from tritonclient.grpc import service_pb2

from oarlock.api.v2.grpc_messages import INFERENCE, messages_of

PROTO = files("oarlock.api.v2") / "proto"


def test_the_committed_descriptors_are_those_of_the_proto_files(tmp_path):
    fresh = tmp_path / "fresh.binpb"
    assert not protoc.main(
        ["", f"-I{PROTO}", f"--descriptor_set_out={fresh}", "inference.proto", "health.proto"]
    )
    committed = (PROTO / "descriptors.binpb").read_bytes()
    assert FileDescriptorSet.FromString(committed) == FileDescriptorSet.FromString(fresh.read_bytes())


def assert_is_part_of(ours, theirs):
    for field in ours.fields:
        twin = theirs.fields_by_name[field.name]
        assert (field.number, field.type, field.is_repeated) == (twin.number, twin.type, twin.is_repeated)
        if field.message_type:
            assert_is_part_of(field.message_type, twin.message_type)
        for value in field.enum_type.values if field.enum_type else ():
            assert value.number == twin.enum_type.values_by_name[value.name].number


def test_every_field_has_tritons_number_and_type():
    pool = messages_of(INFERENCE, "ModelInfer")[0].DESCRIPTOR.file.pool
    assert pool is not descriptor_pool.Default()
    tritons = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    methods = pool.FindServiceByName(INFERENCE).methods
    assert len(methods) == 11
    for method in methods:
        assert_is_part_of(method.input_type, tritons[method.name].input_type)
        assert_is_part_of(method.output_type, tritons[method.name].output_type)


def test_the_standard_health_client():
    with grpc.insecure_channel(os.environ["GRPC_ADDRESS"]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for service in ("", "liveness", INFERENCE):
            reply = check(health_pb2.HealthCheckRequest(service=service))
            assert reply.status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as raised:
            check(health_pb2.HealthCheckRequest(service="other"))
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND
