"""Large tables give one result on any number and kind of workers."""

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

from compatimpute import InteractionCompatibleImputer
from tests.tables import make_simple_table


def impute_large_table(**options):
    imputer = InteractionCompatibleImputer("x * z", random_state=0, **options)
    return imputer.fit_impute(*make_simple_table(12_000))


@pytest.fixture(scope="module")
def serial():
    return impute_large_table()


def test_chain_groups_recover_true_coefficients(serial):
    assert (
        len(serial.origin.traces) == 2
        and len(np.unique(serial.completions.imputed_values[:, 0])) == 20
    )
    np.testing.assert_allclose(serial.pool().params, [0, 1, 1, 0.5], atol=0.04)


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_parallel_result_equals_serial_result(serial, backend):
    with joblib.parallel_config(backend=backend):
        np.testing.assert_array_equal(
            impute_large_table(n_jobs=2).completions.imputed_values,
            serial.completions.imputed_values,
        )


def test_dask_result_equals_serial_result(serial):
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        imputed_values = impute_large_table(n_jobs=-1).completions.imputed_values
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) >= 1
    np.testing.assert_array_equal(imputed_values, serial.completions.imputed_values)


@pytest.mark.parametrize(("verbose", "is_shown"), [("auto", False), (False, False), (True, True)])
def test_progress_bar_is_hidden_without_a_terminal_unless_requested(capsys, verbose, is_shown):
    InteractionCompatibleImputer(verbose=verbose).fit(*make_simple_table())
    assert ("sweeps" in capsys.readouterr().err) == is_shown
