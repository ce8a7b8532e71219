from fastdiff.bench.cases import select_baselines, select_cases
from fastdiff.bench.timing import OURS


def pytest_addoption(parser):
    add = parser.getgroup("fastdiff", "the options of `fastdiff bench`").addoption
    add("--case", default="main,ops")
    add("--baseline", default="eager")
    add("--dataset", default="generated")
    add("--scale", type=float, default=1.0)
    add("--device")


def pytest_generate_tests(metafunc):
    options = metafunc.config.option
    baselines = select_baselines(options.baseline.split(","))
    pairs = [
        (case, name)
        for case in select_cases(options.case.split(","))
        for name in [OURS, *case.baselines()]
        if name in [OURS, *baselines]
    ]
    metafunc.parametrize("case, name", pairs, ids=[f"{case.name}-{name}" for case, name in pairs])
