import time
from types import SimpleNamespace

from benchmarks import full_size


def test_the_sample_is_every_fifth_problem_and_the_five_largest_of_the_others():
    tasks = [
        SimpleNamespace(benchmark=SimpleNamespace(problem=number), cases=[SimpleNamespace(nbytes=-number)])
        for number in range(1, 13)
    ]
    assert [task.benchmark.problem for task in full_size.sample_of_suite(tasks)] == [5, 10, 6, 4, 3, 2, 1]


def test_a_file_that_is_gone_by_the_end_still_counts_as_disk(tmp_path):
    (tmp_path / "earlier").write_bytes(bytes(500))
    with full_size.watched(tmp_path) as cost:
        (tmp_path / "passing").write_bytes(bytes(1000))
        while not cost.disk_bytes:
            time.sleep(0.01)
        (tmp_path / "passing").unlink()
    assert cost.disk_bytes == 1000
