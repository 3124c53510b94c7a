"""What is particular to CUDA. The other files run the kernels and algorithms on it too."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.cluster.vq import vq

import aliquot
import emulator
from aliquot._cli import main
from aliquot.backends._cuda import _device, _uploads
from aliquot.cluster import kmeans, train_pq
from test_cluster import blobs, decode
from test_samplers import NAMES, columns, read_by

FILES = sorted(path.stem for path in Path(_device.__file__).with_name("kernels").glob("*.cu"))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_with_no_warning_and_no_spill(file, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = _device.source_of(file).encode()
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernels.cu", 0, [], [])
    options = [*_device.OPTIONS, "-ftz=true", f"-arch={architecture}", "-Xptxas=--warn-on-spills"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (int(status), log.strip(b"\0 \n").decode()) == (0, "")
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


def test_the_emulator_refuses_what_cupy_would_not_do(emulated):
    xp = emulated.xp
    ones = emulated.to_device(np.ones(3))
    with pytest.raises(ValueError, match="device 1 used on 0"):
        ones + 1
    with emulated.active():
        for call in np.asarray, np.sqrt, lambda a: a + np.ones(3), lambda a: xp.sort(a, order=None):
            with pytest.raises(TypeError):
                call(ones)
        assert not hasattr(xp, "errstate")


@pytest.mark.parametrize("name", ["uniform", "bernoulli", "chunked", "reservoir"])
@pytest.mark.parametrize(("n", "rate"), [(0, 0.5), (30_001, 0.7), (30_001, 0.04), (10**6, 1e-4)])
def test_the_rows_are_the_cpus(gpu, name, n, rate):
    ours, expected = (
        aliquot.sample(n, None, name, 3, 9, rate=rate, device=d) for d in (gpu, "cpu")
    )
    for field in "indices", "weights", "ranges":
        np.testing.assert_array_equal(gpu.to_host(getattr(ours, field)), getattr(expected, field))


@pytest.mark.parametrize(
    ("sampler", "given"),
    [
        ("stratified", {"label": np.array(["a", "b", "c", "a"] * 500)}),
        ("stratified", {"label": np.linspace(-1, 1, 2000)}),
        ("stratified", {"label": np.arange(2000) % 300}),
        (aliquot.rows.Balanced({1: 0.9}), {"label": np.arange(2000) % 3}),
        ("group", {"group": np.arange(2000).astype("M8[D]")}),
        ("group", {"group": np.arange(4000).reshape(-1, 2) // 9}),
        ("mvs", {"grad": np.zeros(2000)}),
        (lambda block: block.weight / 2, {"weight": np.linspace(0, 1, 2000)}),
    ],
)
def test_every_kind_of_column_gives_the_cpus_rows(gpu, sampler, given):
    ours, expected = (aliquot.sample(2000, 700, sampler, device=d, **given) for d in (gpu, "cpu"))
    np.testing.assert_array_equal(gpu.to_host(ours.indices), expected.indices)


def test_a_partition_into_many_parts_is_stable(gpu):
    keys = np.random.default_rng(0).integers(1000, size=9000)
    for n_parts in 256, 1000:
        parts = aliquot.partition(np.arange(9000), keys % n_parts, n_parts, device=gpu)
        found = np.concatenate([gpu.to_host(part) for part in parts])
        np.testing.assert_array_equal(found, np.argsort(keys % n_parts, kind="stable"))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("form", ["f4", "f8", "table", "sparse", "device"])
def test_a_sketch_has_the_cpus_bytes(gpu, form, weighted):
    rng = np.random.default_rng(0)
    rows = np.stack([rng.standard_cauchy(140_000), rng.integers(-3, 9, 140_000)], axis=1)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    weight = rng.lognormal(size=len(rows)) * (rng.random(len(rows)) < 0.9) if weighted else None
    data = {
        "f4": rows.astype("f4"),
        "table": pa.table({"a": rows[:, 0], "b": rows[:, 1]}),
        "sparse": sparse.csr_array(rows),
    }.get(form, rows)
    expected = aliquot.sketch(data, weight=weight, missing=2, device="cpu")
    if form == "device":
        data = gpu.to_device(data)
        weight = None if weight is None else gpu.to_device(weight)
    ours = aliquot.sketch(data, weight=weight, missing=2, device=gpu)
    assert ours.to_bytes() == expected.to_bytes()
    ours = aliquot.QuantileSketch.from_bytes(ours.to_bytes(), device=gpu)
    ours.merge(expected)
    expected.merge(expected)
    assert ours.to_bytes() == expected.to_bytes()
    np.testing.assert_array_equal(ours.quantiles([0.1, 0.5]), expected.quantiles([0.1, 0.5]))


def test_kmeans_and_codebooks_are_as_close_as_the_cpus_and_repeat(gpu, cpu):
    rng = np.random.default_rng(0)  # a dense core, so that the balancing runs too
    rows = (rng.normal(size=(2000, 4)) * rng.lognormal(0, 1.5, (2000, 1))).astype("f4")

    def fit(backend):
        centroids = kmeans(rows, 100, device=backend).centroids
        options = {"adapt_centroids": True, "keep_variance": True, "device": backend}
        found = train_pq(rows, 2, num_bits=4, centroids=centroids, **options)
        return type(found)(backend.to_host(found.codebook), backend.to_host(found.centroids))

    ours = fit(gpu)
    again = fit(gpu)
    expected = fit(cpu)
    for field in "centroids", "codebook":
        np.testing.assert_array_equal(getattr(ours, field), getattr(again, field))
    errors = [np.linalg.norm(decode(rows, each) - rows, axis=1).mean() for each in (ours, expected)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(100_000),
        np.arange(300_000.0).reshape(-1, 3)[::-2, 1:],
        np.arange(200_000, dtype=">f4").reshape(2, -1),  # a row is longer than a buffer
        np.arange(100_000).reshape(100, -1).T,
        np.arange(400_000) % 3 == 0,
    ],
)
def test_a_large_array_arrives_whole_through_small_buffers(gpu, values, monkeypatch):
    monkeypatch.setattr(_uploads, "_SLOT_BYTES", 1 << 16)
    backend = type(gpu)(_device.Device(gpu.xp, gpu._device.index))
    for dtype in None, np.float32:
        sent = list(backend.map(lambda _: backend.to_device(values, dtype), range(6)))  # noqa: B023
        for array in sent:
            np.testing.assert_array_equal(backend.to_host(array), values)


def test_a_callers_stream_gives_the_same_rows(gpu):
    expected = aliquot.sample(10**5, rate=0.3, sampler="bernoulli").indices
    with gpu.active(), gpu.xp.cuda.Stream(non_blocking=True):
        drawn = aliquot.sample(10**5, rate=0.3, sampler="bernoulli", device=gpu)
        np.testing.assert_array_equal(gpu.to_host(drawn.indices), expected)


def test_offsets_past_two_to_the_31(cuda):
    xp = cuda.xp
    n = 2**24 + 100
    if cuda.memory().free < 20 << 30:
        pytest.skip("needs 20 GiB")
    rows = xp.zeros((n, 128), np.float32)
    rows[-1] = 1
    points = rows[-2:].copy()
    labels = cuda.nearest(rows, points)
    assert (int(labels.sum()), float(cuda.squared_lengths(rows)[-1])) == (1, 128)
    assert cuda.codes(rows, points.reshape(2, 4, 32).transpose(1, 0, 2))[-1].tolist() == [1] * 4
    assert cuda.cluster_sums(rows, labels, 0 * points[None]).error.tolist() == [[0, 128]]


def on_card(index, values):
    with emulator.cupy.cuda.Device(index):
        return emulator.cupy.asarray(values)


@pytest.mark.parametrize("name", NAMES)
def test_device_columns_are_sampled_where_they_are(machine, name):
    given = {key: on_card(1, column) for key, column in read_by(name, columns(200_000)).items()}
    drawn = aliquot.sample(200_000, rate=0.2, sampler=name, **given)
    assert drawn.indices.device.id == drawn.weights.device.id == 1
    assert machine.downloaded < 100_000  # three histograms


def test_device_rows_are_sketched_and_clustered_where_they_are(machine):
    rows = on_card(1, blobs([2000] * 4, dim=4)[0])
    assert (
        kmeans(rows, 4).centroids.device.id == train_pq(rows, 2, num_bits=4).codebook.device.id == 1
    )
    sketch = aliquot.sketch(iter([rows] * 5), columns=[2, 0])
    assert machine.downloaded < rows.nbytes / 20
    assert {device for device, _ in machine.launches} == {1}
    assert sketch.n_rows == 40_000


def test_kernels_run_in_the_callers_stream_on_every_thread(machine, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "3")
    backend = aliquot.Registry.default().backend("cuda:1")
    cuda = emulator.cupy.cuda
    with cuda.Device(1), (stream := cuda.Stream()):
        rows = backend.to_device(np.ones((9, 2), np.float32))
        list(backend.map(backend.squared_lengths, [rows] * 9))
    assert machine.launches == {(1, stream)}


def test_auto_follows_the_data_and_takes_a_gpu_for_files(machine, tmp_path):
    pq.write_table(table := pa.table({"x": [3.0, 1, 2]}), tmp_path / "x.parquet")
    expected = aliquot.sketch(table).to_bytes()
    kmeans(np.eye(3), 2)
    assert not machine.launches
    assert aliquot.sketch(tmp_path / "x.parquet").to_bytes() == expected
    assert machine.launches


def test_rows_larger_than_the_card_go_through_it(machine):
    rows, centres = blobs([5000] * 6, dim=4)
    machine.capacity = machine.used + rows.nbytes * 3 // 4
    backend = aliquot.Registry.default().backend("cuda")
    limit = machine.capacity - machine.used
    centroids = kmeans(rows, 6, device=backend, memory_limit=limit).centroids
    assert vq(centres, backend.to_host(centroids).astype(float))[1].max() < 0.2
    assert 0 < machine.peak <= min(machine.capacity, backend.memory().peak)


def test_device_rows_over_the_limit_are_grouped_where_they_are(machine):
    rows = on_card(0, blobs([3000] * 6, dim=32)[0])
    assert kmeans(rows, 6, memory_limit=2 * rows.nbytes).counts.tolist() == [3000] * 6
    assert machine.downloaded < rows.nbytes / 10


def test_rows_over_the_limit_are_clustered_from_the_host_or_the_card(gpu):
    rows, centres = blobs([2000] * 6, dim=4)
    for given in rows, gpu.to_device(rows):
        found = kmeans(given, 6, device=gpu, memory_limit=2 * rows.nbytes).centroids
        assert vq(centres, gpu.to_host(found).astype(float))[1].max() < 0.2


def test_a_real_card_follows_its_data_and_says_when_it_is_full(cuda):
    drawn = aliquot.sample(99, 9, "weighted", weight=cuda.xp.ones(99))
    assert isinstance(drawn.indices, cuda.xp.ndarray)
    pool = cuda.xp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (1 << 20))
    try:
        with pytest.raises(aliquot.UnavailableError, match="no memory left"):
            aliquot.sample(10**10, 10**8, device=cuda)
    finally:
        pool.set_limit(0)


def test_a_sort_that_finds_no_memory_is_the_same_error_and_the_hosts_is_not(emulated):
    with pytest.raises(aliquot.UnavailableError, match="no memory left"), emulated.active():
        raise MemoryError("std::bad_alloc")
    with pytest.raises(MemoryError), emulated.active():
        np.empty(2**60, np.uint8)


def test_an_array_on_another_card_is_copied_over(machine):
    weight = np.linspace(0, 1, 500)
    drawn = aliquot.sample(500, 50, "weighted", weight=on_card(0, weight), device="cuda:1")
    assert drawn.indices.device.id == 1
    expected = aliquot.sample(500, 50, "weighted", weight=weight).indices
    np.testing.assert_array_equal(drawn.indices.get(), expected)


def test_no_memory_left_is_one_clear_error(machine):
    aliquot.Registry.default().backend("cuda")
    machine.capacity = machine.used + 1000
    with pytest.raises(aliquot.UnavailableError, match=r"'cuda:0' has no memory left.*'cpu'"):
        aliquot.sample(10**6, 10**5, device="cuda")


def test_a_card_that_is_not_there_is_named(machine):
    with pytest.raises(aliquot.UnavailableError, match="no device 'cuda:2'; CuPy finds 2"):
        aliquot.sample(9, 3, device="cuda:2")


@pytest.mark.parametrize("lacking", ["needs CuPy", "no NVIDIA driver"])
def test_what_is_lacking_is_named_and_auto_takes_the_cpu(lacking, monkeypatch, capsys, cpu):
    if lacking == "needs CuPy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif Path("/dev/nvidiactl").exists() or not pytest.importorskip("cupy"):
        pytest.skip("there is a driver")
    with pytest.raises(aliquot.UnavailableError, match=lacking):
        aliquot.sample(9, 3, device="cuda")
    assert type(aliquot.Registry.default().backend("auto")) is type(cpu)
    main(["plugins", "--json"])
    assert lacking in json.loads(capsys.readouterr().out)[-1]["unavailable"][0]


def test_the_cpu_takes_device_arrays_when_asked(gpu):
    weight = np.linspace(0, 1, 500)
    drawn, expected = (
        aliquot.sample(500, 50, "weighted", weight=w, device="cpu")
        for w in (gpu.to_device(weight), weight)
    )
    np.testing.assert_array_equal(drawn.indices, expected.indices)


def test_a_wrong_kernel_is_refused_by_name_and_auto_takes_the_cpu(machine, monkeypatch, cpu):
    right = _device.source_of
    registry = aliquot.Registry.default()
    monkeypatch.setattr(_device, "_working_device", functools.cache(_device.Device))
    monkeypatch.setattr(
        _device, "source_of", lambda f: right(f).replace("0xD2511F53", "0xD2511F51")
    )
    assert _device.source_of("draws") != right("draws")
    with pytest.raises(aliquot.UnavailableError, match="random_words must agree"):
        aliquot.sample(9, 3, device="cuda")
    with pytest.warns(aliquot.AliquotWarning, match="random_words must agree.* CPU is used"):
        assert type(registry.backend("auto")) is type(cpu)
    weight = np.linspace(0, 1, 500)
    ids = np.arange(3)
    with pytest.warns(aliquot.AliquotWarning, match="CPU is used"):
        drawn = aliquot.sample(500, 50, "weighted", weight=on_card(0, weight))
    np.testing.assert_array_equal(
        drawn.indices, aliquot.sample(500, 50, "weighted", weight=weight).indices
    )
    with pytest.warns(aliquot.AliquotWarning, match="CPU is used"):
        drawn = aliquot.candidates.Uniform(99).sample(5, on_card(0, ids))
    np.testing.assert_array_equal(drawn.ids.get(), aliquot.candidates.Uniform(99).sample(5).ids)
