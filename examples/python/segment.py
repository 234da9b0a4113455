"""Write a file to a new segment and read it back, with only code generated from api/proto."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import grpc
from daybook.storage.v1 import storage_pb2 as storage
from daybook.storage.v1.storage_pb2_grpc import StorageServiceStub

# One frame for each write stays below gRPC's default message limit.
WRITE_BYTES = 1 << 20
TIMEOUT_SECONDS = 600


def writes(handle: storage.Handle, data: bytes) -> Iterator[storage.WriteRequest]:
    for offset in range(0, len(data), WRITE_BYTES):
        piece = data[offset : offset + WRITE_BYTES]
        header = storage.WriteHeader(length=len(piece), offset=offset)
        yield storage.WriteRequest(handle=handle, header=header, data=piece)


def store_and_load(service: StorageServiceStub, name: str, data: bytes) -> bytes:
    handle = service.Create(storage.CreateRequest(name=name), timeout=TIMEOUT_SECONDS).handle
    for answer in service.Write(writes(handle, data), timeout=TIMEOUT_SECONDS):
        print(f"the write at {answer.offset} is durable")
    frames = service.Read(storage.ReadRequest(handle=handle), timeout=TIMEOUT_SECONDS)
    return b"".join(frame.data for frame in frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("file", type=Path)
    parser.add_argument("--server", default="127.0.0.1:4181")
    args = parser.parse_args()
    try:
        data = args.file.read_bytes()
        with grpc.insecure_channel(args.server) as channel:
            stored = store_and_load(StorageServiceStub(channel), args.name, data)
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
    except OSError as error:
        sys.exit(str(error))
    if stored != data:
        sys.exit("the segment differs from the file")
    print(f"read back {len(stored)} bytes, identical to the file")


if __name__ == "__main__":
    main()
