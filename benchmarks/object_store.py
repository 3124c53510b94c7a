"""Sampling from S3 with 30 ms added to each request, beside Lance's `maybe_sample`.

python benchmarks/object_store.py

It needs `minio` on the PATH, which it starts on 127.0.0.1 with its console and update check off.
SeaweedFS spends some 90 ms of processor time on each request, which would hide the latency.
"""

import asyncio
import contextlib
import multiprocessing
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import isolated, print_machine, print_table, timed
from index import SHARES, recall_at_shares, shape_of, write

SIZE, DELAY, REPEATS = 65_536, 0.03, 3
KEY = "benchmark"


def storage(port):
    keys = {"access_key_id": KEY, "secret_access_key": KEY}
    return {"endpoint": f"http://127.0.0.1:{port}", "region": "local", "allow_http": "true", **keys}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def delay_requests(port, target):
    async def pipe(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(1 << 20):
                if data.startswith((b"GET /", b"HEAD /")):
                    await asyncio.sleep(DELAY)
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
        await asyncio.gather(pipe(reader, requests), pipe(answers, writer))

    async def main():
        await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=999)).serve_forever()

    asyncio.run(main())


@contextlib.contextmanager
def servers(folder):
    """Yield the port of the store, and that of a slow way to it."""
    direct, slow = free_ports(2)
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": KEY, "BROWSER": "off", "UPDATE": "off"}
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    command = ["minio", "server", "--quiet", f"--address=127.0.0.1:{direct}"]
    command += ["--certs-dir", folder / "certs", folder / "store"]
    proxy = multiprocessing.get_context("spawn").Process(target=delay_requests, args=(slow, direct))
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as store:
        try:
            proxy.start()
            while store.poll() is None and socket.socket().connect_ex(("127.0.0.1", direct)):
                time.sleep(0.5)
            yield direct, slow
        finally:
            proxy.kill()
            store.kill()


def upload(folder, port):
    import lance
    from pyarrow.fs import S3FileSystem

    place = {"endpoint_override": storage(port)["endpoint"], "region": "local"}
    keys = {"access_key": KEY, "secret_key": KEY}
    S3FileSystem(**place, **keys, allow_bucket_creation=True).create_dir("bench")
    lance.write_dataset(
        lance.dataset(folder / "all"), "s3://bench/all", storage_options=storage(port)
    )


def sample(by, port, seed):
    import lance
    import lance.sampler

    import aliquot_lance

    def take(size):
        if by == "aliquot":
            return list(
                aliquot_lance.Sampler(size, seed=seed)(dataset, columns=["vector"], batch_size=size)
            )
        return list(lance.sampler.maybe_sample(dataset, size, ["vector"]))

    dataset = lance.dataset("s3://bench/all", storage_options=storage(port))
    take(16)
    before = dataset.io_stats_snapshot()
    seconds, after = timed(lambda: take(SIZE)), dataset.io_stats_snapshot()
    return seconds, after.read_iops - before.read_iops, after.read_bytes - before.read_bytes


def recall(sampler, folder, port, seed):
    """Train on 65,536 rows, of the store or the disk, and index the copy on the disk."""
    import lance

    import aliquot_lance

    local, shape = lance.dataset(folder / "all"), shape_of("descriptors")
    options = {"sampler": sampler, "seed": seed, "sample_rate": SIZE // shape["num_partitions"]}
    source = lance.dataset("s3://bench/all", storage_options=storage(port)) if port else local
    model = aliquot_lance.train(
        source, "vector", **options, **{k: shape[k] for k in shape if k != "replace"}
    )
    aliquot_lance.create_index(local, "vector", model=model, replace=True)
    return recall_at_shares(local, folder, SHARES)


def main():
    if not shutil.which("minio"):
        raise SystemExit("`minio` is missing: install minio-server, as from conda-forge")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1")
    print_machine("pylance")
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers(folder := Path(scratch)) as (direct, slow),
    ):
        isolated(write, "descriptors", folder)
        isolated(upload, folder, direct)
        sides = "aliquot", "`maybe_sample`"
        runs = [[isolated(sample, by, slow, seed) for by in sides] for seed in range(REPEATS)]
        medians = [
            list(map(statistics.median, zip(*side, strict=True)))
            for side in zip(*runs, strict=True)
        ]
        print_table(
            ["sampled by", "seconds", "times aliquot's", "requests", "MB"],
            (
                (by, f"{s:.2f}", f"{s / medians[0][0]:.1f}", f"{reads:,}", f"{size / 1e6:.0f}")
                for by, (s, reads, size) in zip(sides, medians, strict=True)
            ),
        )
        rows = []
        for sampler, port in ("chunked", direct), ("uniform", None):
            found = [isolated(recall, sampler, folder, port, seed) for seed in range(REPEATS)]
            means = (f"{statistics.mean(each):.3f}" for each in zip(*found, strict=True))
            rows.append([f"`{sampler}`" + ", from S3" * bool(port), *means])
        print_table(["trained on", *(f"recall@10 at 1/{share}" for share in SHARES)], rows)


if __name__ == "__main__":
    main()
