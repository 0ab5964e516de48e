"""Mailbox requests, by which the host negotiates and manages objects, and their replies."""

from __future__ import annotations

from enum import IntEnum
from typing import ClassVar

from construct import Bytes

from ringcheck_protocol.constants import ABI_MAJOR, ABI_MINOR, Feature, Permission, Status
from ringcheck_protocol.record import U8, U16, U32, Record, reserved, wire

REQUEST_PAYLOAD_BYTES = 56


class RequestCode(IntEnum):
    HELLO = 0x01
    CREATE_CONTEXT = 0x10
    DESTROY_CONTEXT = 0x11
    MAP_BUFFER = 0x20
    UNMAP_BUFFER = 0x21
    CREATE_QUEUE = 0x30
    DESTROY_QUEUE = 0x31
    RESET_QUEUE = 0x32
    CREATE_TOKEN = 0x40
    DESTROY_TOKEN = 0x41
    READ_TOKEN = 0x42
    SET_TRACE = 0x50
    SUSPEND = 0x60
    RESUME = 0x61
    LOAD_KEY = 0x68


class MailboxRequest(Record):
    sequence: int = wire(U32, "Differs from that of the latest reply.")
    epoch: int = wire(U16, "The epoch on the status page.")
    code: int = wire(U16, "What is asked.", names=RequestCode)
    payload: bytes = wire(Bytes(REQUEST_PAYLOAD_BYTES), "The request's fields, then zeros.")


class MailboxReply(Record):
    sequence: int = wire(U32, "From the request. Written last.")
    epoch: int = wire(U16, "The device's epoch.")
    status: int = wire(U16, "The result.", names=Status)
    handle: int = wire(U32, "Of the object created; otherwise zero.")
    value: int = wire(U32, "As each request defines; otherwise zero.")
    reserved0: tuple[int, ...] = reserved(U32, count=12)


class Request(Record):
    """The payload of a mailbox request."""

    code: ClassVar[RequestCode]
    feature: ClassVar[Feature] = Feature(0)


class Hello(Request):
    code = RequestCode.HELLO
    abi_major: int = wire(U16, "The host's major version.", default=ABI_MAJOR)
    abi_minor: int = wire(U16, "The host's minor version.", default=ABI_MINOR)
    features: int = wire(U32, "The features that the host wants.", names=Feature)


class CreateContext(Request):
    code = RequestCode.CREATE_CONTEXT
    context_id: int = wire(U32, "The ID under which the IOMMU maps its buffers.")
    tensor_bytes: int = wire(U32, "The size of its share of tensor TCM; may be zero.")


class MapBuffer(Request):
    code = RequestCode.MAP_BUFFER
    context: int = wire(U32, "The owner.", handle=True)
    device_address: int = wire(U32, "Where the data mover finds it, through the IOMMU.")
    physical_address: int = wire(U32, "Where the controller finds it, in DDR.")
    length_bytes: int = wire(U32, "Its size.")
    permissions: int = wire(U32, "What commands may do with it.", names=Permission)


class CreateQueue(Request):
    code = RequestCode.CREATE_QUEUE
    context: int = wire(U32, "The owner.", handle=True)
    descriptor_address: int = wire(U32, "Of the descriptor ring, in DDR.")
    completion_address: int = wire(U32, "Of the completion ring, in DDR.")
    descriptor_entries: int = wire(U16, "A power of two.")
    completion_entries: int = wire(U16, "A power of two.")
    first_sequence: int = wire(U16, "The sequence number of the first descriptor.")
    generation: int = wire(U16, "The queue's first generation; not zero.", default=1)
    index: int = wire(U8, "Which doorbells it uses.")
    priority: int = wire(U8, "From 0, the lowest, to 3.")
    reserved0: int = reserved(U16)


class CreateToken(Request):
    code = RequestCode.CREATE_TOKEN
    feature = Feature.TOKENS
    context: int = wire(U32, "The owner.", handle=True)
    value: int = wire(U32, "Where its timeline starts.")


class ObjectRequest(Request):
    handle: int = wire(U32, "The object.", handle=True)


class DestroyContext(ObjectRequest):
    code = RequestCode.DESTROY_CONTEXT


class UnmapBuffer(ObjectRequest):
    code = RequestCode.UNMAP_BUFFER


class DestroyQueue(ObjectRequest):
    code = RequestCode.DESTROY_QUEUE


class ResetQueue(ObjectRequest):
    code = RequestCode.RESET_QUEUE


class DestroyToken(ObjectRequest):
    code = RequestCode.DESTROY_TOKEN
    feature = Feature.TOKENS


class ReadToken(ObjectRequest):
    code = RequestCode.READ_TOKEN
    feature = Feature.TOKENS


class SetTrace(Request):
    code = RequestCode.SET_TRACE
    feature = Feature.TRACE
    address: int = wire(U32, "Of the `TraceHeader`, in DDR. The records follow it.")
    entries: int = wire(U32, "A power of two; or zero, with an address of zero, to stop.")


class Suspend(Request):
    code = RequestCode.SUSPEND
    feature = Feature.SUSPEND


class Resume(Request):
    code = RequestCode.RESUME
    feature = Feature.SUSPEND


class LoadKey(Request):
    code = RequestCode.LOAD_KEY
    feature = Feature.ENCRYPTION
    context: int = wire(U32, "Who gets the key that is in the key store's KEY.", handle=True)


REQUESTS: dict[int, type[Request]] = {
    request.code: request
    for request in (
        Hello,
        CreateContext,
        DestroyContext,
        MapBuffer,
        UnmapBuffer,
        CreateQueue,
        DestroyQueue,
        ResetQueue,
        CreateToken,
        DestroyToken,
        ReadToken,
        SetTrace,
        Suspend,
        Resume,
        LoadKey,
    )
}
