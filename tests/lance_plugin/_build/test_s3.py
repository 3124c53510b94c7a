"""Against moto's S3 server, on 127.0.0.1."""

import logging
import urllib.request
import uuid

import lance
import lancedb
import numpy as np
import pyarrow as pa
import pytest

import aliquot
import aliquot_lance
from test_failures import listening
from vector_data import clustered, indexed_ids, table_of

KEY = "key-5d1c1f4b"
SECRET = "secret-0e7c6a5e"


@pytest.fixture(scope="module")
def storage():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield {
            "endpoint": endpoint,
            "region": "us-east-1",
            "access_key_id": KEY,
            "secret_access_key": SECRET,
            "allow_http": "true",
        }
    server.stop()


def upload(vectors, storage):
    uri = f"s3://bucket/{uuid.uuid4()}.lance"
    lance.write_dataset(table_of(vectors), uri, storage_options=storage)
    return uri


@pytest.mark.parametrize("index_type", ["IVF_PQ", "IVF_SQ"])
@pytest.mark.parametrize("given", ["uri", "handle"])
def test_an_index_is_built_and_no_credential_is_shown(storage, index_type, given, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    vectors = clustered(2000)
    uri = upload(vectors, storage)
    heard = []
    where = {"dataset": uri, "storage_options": storage}
    where = where if given == "uri" else {"dataset": lance.dataset(uri, storage_options=storage)}
    options = {"index_type": index_type, "num_partitions": 4, "registry": listening(heard.append)}
    report = aliquot_lance.create_index(column="v", **where, **options)
    assert indexed_ids(lance.dataset(uri, storage_options=storage), vectors[0]) == list(range(2000))
    found = aliquot_lance.evaluate(column="v", num_queries=5, nprobes=4, refine_factor=30, **where)
    assert found.points[0].recall == 1
    shown = (
        f"{report} {report.to_dict()} {found.to_dict()} {heard} {caplog.text} {capfd.readouterr()}"
    )
    assert KEY not in shown
    assert SECRET not in shown


def test_a_failure_shows_no_credential_and_leaves_no_file(storage):
    with pytest.raises(aliquot.InvalidValueError, match="none is there") as caught:
        aliquot_lance.create_index("s3://bucket/none.lance", "v", storage_options=storage)
    assert SECRET not in f"{caught.value} {caught.value.__cause__}"
    uri = upload(clustered(600), storage)
    name = str(uuid.uuid4())

    def overwrite(event):
        if (event.phase, event.kind) == ("write", "start"):
            lance.write_dataset(
                table_of(clustered(9)), uri, mode="overwrite", storage_options=storage
            )

    options = {"storage_options": storage, "registry": listening(overwrite), "index_uuid": name}
    with pytest.raises(aliquot.AliquotError, match="a later write conflicts"):
        aliquot_lance.create_index(uri, "v", **options)
    assert not lance.file.LanceFileSession(uri, storage).list("_indices")


def test_windows_are_long_on_an_object_store_and_short_on_a_disk(storage, write):
    vectors = clustered(60_000, dim=4)
    runs = []
    for dataset in lance.dataset(upload(vectors, storage), storage_options=storage), write(vectors):
        ids = pa.Table.from_batches(aliquot_lance.Sampler(9000)(dataset, columns=["id"]))["id"]
        runs.append(np.count_nonzero(np.diff(ids) > 2))
    assert runs[0] < 400
    assert runs[1] > 2000  # windows of four rows


def test_a_lancedb_table_on_s3_is_routed(storage):
    heard = []
    database = lancedb.connect("s3://bucket/db", storage_options=storage)
    table = database.create_table("t", table_of(clustered(600)))
    with aliquot_lance.enable(registry=listening(heard.append)):
        table.create_index("v", config=lancedb.index.IvfFlat())
    assert heard
    assert table.index_stats("v_idx").num_indexed_rows == 600
