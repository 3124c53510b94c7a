"""The protobuf messages of Lance that an index needs, with just the fields that are used here.

Other fields survive parsing and serializing as they are. The classes are built from descriptors
at import, so there is no generated code to tie aliquot to one version of protobuf.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

DETAILS_TYPE = "/lance.index.pb.VectorIndexDetails"
"""The type URL under which a manifest stores a `Details` message."""

METRICS = ("l2", "cosine", "dot", "hamming")
"""The metrics, each at the position that is its value in `Details.metric`."""

_DATA_TYPES = {"float16": 1, "float32": 2, "float64": 3, "uint8": 4}  # for `Tensor.data_type`
_DTYPE_NAMES = {number: name for name, number in _DATA_TYPES.items()}


def _describe_messages() -> Any:
    """Return the descriptor that `protoc` would make of a `.proto` file with these messages."""
    file = descriptor_pb2.FileDescriptorProto(name="aliquot_lance.proto", syntax="proto3")

    tensor = file.message_type.add(name="Tensor")
    tensor.field.add(name="data_type", number=1, type="TYPE_INT32")
    tensor.field.add(name="shape", number=2, type="TYPE_UINT32", label="LABEL_REPEATED")
    tensor.field.add(name="data", number=3, type="TYPE_BYTES")

    ivf = file.message_type.add(name="Ivf")
    ivf.field.add(name="offsets", number=2, type="TYPE_UINT64", label="LABEL_REPEATED")
    ivf.field.add(name="lengths", number=3, type="TYPE_UINT32", label="LABEL_REPEATED")
    ivf.field.add(name="centroids", number=4, type_name="Tensor")
    ivf.field.add(name="loss", number=5, type="TYPE_DOUBLE")

    hnsw = file.message_type.add(name="Hnsw")
    hnsw.field.add(name="m", number=1, type="TYPE_UINT32")
    hnsw.field.add(name="ef_construction", number=2, type="TYPE_UINT32")
    hnsw.field.add(name="max_level", number=3, type="TYPE_UINT32")

    codes = file.message_type.add(name="Codes")
    codes.field.add(name="num_bits", number=1, type="TYPE_UINT32")
    codes.field.add(name="num_sub_vectors", number=2, type="TYPE_UINT32")

    # Lance's hints are a map, which protobuf stores as a list of such entries.
    hint = file.message_type.add(name="Hint")
    hint.field.add(name="key", number=1, type="TYPE_STRING")
    hint.field.add(name="value", number=2, type="TYPE_STRING")

    details = file.message_type.add(name="Details")
    details.field.add(name="metric", number=1, type="TYPE_INT32")
    details.field.add(name="target_partition_size", number=2, type="TYPE_UINT64")
    details.field.add(name="hnsw", number=3, type_name="Hnsw")
    details.field.add(name="pq", number=4, type_name="Codes")
    details.field.add(name="sq", number=5, type_name="Codes")
    details.field.add(name="rq", number=6, type_name="Codes")
    details.field.add(name="flat", number=8, type_name="Codes")
    details.field.add(name="hints", number=9, type_name="Hint", label="LABEL_REPEATED")

    manifest = file.message_type.add(name="Manifest")
    manifest.field.add(name="branch", number=20, type="TYPE_STRING")
    return file


_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(_describe_messages())

Tensor = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Tensor"))
Ivf = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Ivf"))
Details = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Details"))
Manifest = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Manifest"))


def tensor(values: NDArray[Any]) -> Any:
    """Return an array as a `Tensor` message, whose bytes are little-endian."""
    data = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return Tensor(data_type=_DATA_TYPES[values.dtype.name], shape=values.shape, data=data)


def values_of(stored: Any) -> NDArray[Any]:
    """Return the array that a `Tensor` message holds."""
    if stored.data_type not in _DTYPE_NAMES:
        raise ValueError(f"a tensor of the index has the unknown data type {stored.data_type}")
    dtype = np.dtype(_DTYPE_NAMES[stored.data_type]).newbyteorder("<")
    return np.frombuffer(stored.data, dtype).reshape(stored.shape)


def layout(lengths: NDArray[np.int64], **model: Any) -> bytes:
    """Return a serialized `Ivf` message, which says where each partition's rows are in a file.

    `model` gives the message's other fields, `centroids` and `loss`.
    """
    offsets = lengths.cumsum() - lengths
    message = Ivf(offsets=offsets.tolist(), lengths=lengths.tolist(), **model)
    return bytes(message.SerializeToString())
