"""A real Dask scheduler and worker processes on loopback, each in an empty directory of its own."""

import contextlib
import json
import os
import sys

import psutil
from process_helpers import kill_process_tree, wait_until

_DASHBOARD_OPTIONS = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
# With these diagnostics at their defaults, an idle cluster uses several percent of a core for each process.
_DIAGNOSTICS_SETTINGS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
}


class DaskCluster(contextlib.AbstractContextManager):
    def __init__(self, directory):
        from distributed import Client

        self.directory, self.processes = directory, []
        path = directory / "scheduler.json"
        self.scheduler = self._start_process("scheduler", "--port=0", "--scheduler-file", path)
        wait_until(lambda: path.exists() and path.read_text().endswith("}"))
        self.address = json.loads(path.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def add_workers(self, worker_count, *options, **environment):
        """Start `worker_count` single-threaded workers with these `options` and `environment`, and wait for them."""
        expected_count = len(self.client.nthreads()) + worker_count
        options = self.address, "--nthreads=1", "--no-nanny", "--local-directory=.", *options
        workers = [self._start_process("worker", *options, **environment) for _ in range(worker_count)]
        self.client.wait_for_workers(expected_count, timeout=60)
        return workers

    def replace_workers(self):
        """Kill every worker, and start as many new ones."""
        worker_count = len(self.client.nthreads())
        for process in self.processes[1:]:
            kill_process_tree(process)
        wait_until(lambda: not self.client.nthreads())
        self.add_workers(worker_count)

    def __exit__(self, *_):
        self.client.close()
        for process in self.processes:
            kill_process_tree(process)
            process.wait()

    def _start_process(self, role, *options, **environment):
        directory = self.directory / f"{role}{len(self.processes)}"
        directory.mkdir(parents=True)
        command = [sys.executable, "-m", "dask", role, "--host=127.0.0.1", *_DASHBOARD_OPTIONS, *options]
        environment = os.environ | _DIAGNOSTICS_SETTINGS | environment
        with directory.with_suffix(".log").open("w") as log:
            self.processes.append(psutil.Popen(command, cwd=directory, stderr=log, env=environment))
        return self.processes[-1]
