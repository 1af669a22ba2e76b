"""The time from a commit on an idle source until a reader sees it on the target, beside MySQL's own replica."""

import time
from statistics import median

from tests.benchmarks.backlog import backlog
from tests.support.native import NativeReplica


def _one_table(server, _scale):
    server.sql("CREATE TABLE bench.ping (id INT AUTO_INCREMENT PRIMARY KEY)")
    yield


def _median_ms(source, target, count):
    samples = []
    with source.connect() as writing, target.connect() as reading:
        writer, reader = writing.cursor(), reading.cursor()
        for _ in range(count):
            writer.execute("INSERT bench.ping VALUES ()")
            committed = time.perf_counter()
            while not reader.execute(f"SELECT 1 FROM bench.ping WHERE id = {writer.lastrowid}"):
                time.sleep(0.0001)
                assert time.perf_counter() < committed + 60, "the row never arrived"
            samples.append(time.perf_counter() - committed)
            time.sleep(0.03)
    return 1000 * median(samples)


def run(scale):
    count, ratios = max(10, int(200 * scale)), []
    for _ in range(3):
        with backlog(_one_table, scale) as work:
            with work.target() as target:
                NativeReplica(work.source, target, work.start).catch_up(work.end)
                native = _median_ms(work.source, target, count)
            with work.target() as target, work.service(target) as service, service.start() as process:
                try:
                    ours = _median_ms(work.source, target, count)
                finally:
                    process.terminate()
        print(f"    native {native:.2f} ms; replicator {ours:.2f} ms", flush=True)
        ratios.append(ours / native)
    print(f"idle latency: {median(ratios):.2f}x the native replica's, both with full durability")
