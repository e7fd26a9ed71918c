"""Workers on a Ray cluster. Ray runs a task again when its worker or node dies."""

import io
import logging
import os
import site
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import torch

from fuaudit import progress
from fuaudit.errors import InputError, extra
from fuaudit.simulation.engine.devices import usable_cores
from fuaudit.simulation.engine.keys import software
from fuaudit.simulation.engine.workers import Work, Workers, on_one_thread


class RayWorkers(Workers):
    """`address` is `ray`, to start Ray here, or a cluster's `ray://` address."""

    def __init__(self, work: Work, address: str, on_gpu: bool) -> None:
        super().__init__(work, 0)
        self.address, self.on_gpu, self.is_ours = address, on_gpu, False
        # The temporary home folder must last as long as Ray, whose processes read it late.
        self.confined = ExitStack()
        self.running: list[Any] = []

    @cached_property
    def ray(self) -> Any:
        return extra("ray", "ray", "--workers ray")

    @cached_property
    def _sent(self) -> Any:
        if self.address == "ray":
            self.confined.enter_context(keeping_to_this_machine())
        options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if not self.ray.is_initialized():
            self.is_ours = True
            try:
                if self.address == "ray":
                    cores = usable_cores()
                    self.ray.init("local", num_cpus=cores, include_dashboard=False, **options)
                else:
                    progress.note(f"The records, forgotten ones too, go to {self.address}.")
                    self.ray.init(self.address, **options)
            except (ConnectionError, RuntimeError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(
                    f"--workers {self.address}: cannot be reached ({cause:.200}). Check the "
                    "address, and that its Python and Ray are the same as here."
                ) from error
        return self.ray.put(for_first_gpu(self.work))

    @property
    def count(self) -> int:
        self._sent  # noqa: B018
        kind = "GPU" if self.on_gpu else "CPU"
        if not (count := int(self.ray.cluster_resources().get(kind, 0))):
            raise InputError(f"--workers {self.address}: has no {kind}. Check --device.")
        return count

    def submit(self, task: object) -> Future[Any]:
        remote = self.ray.remote(num_cpus=1, num_gpus=int(self.on_gpu))(_call)
        self.running.append(remote.remote(self._sent, for_first_gpu(task), software()))
        future: Future[Any] = self.running[-1].future()
        return future

    def outcome(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except self.ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, InputError):
                raise cause from None
            if cause and not isinstance(cause, ImportError):
                raise
            raise InputError(
                f"--workers {self.address}: a worker failed ({type(cause or error).__name__}). "
                "Each needs fuaudit, and what your own code imports. Finished shadows are kept."
            ) from error

    def close(self) -> None:
        if self.is_ours:
            self.ray.shutdown()
        while self.running and not self.is_ours:
            self.ray.cancel(self.running.pop())
        self.confined.close()


@contextmanager
def keeping_to_this_machine() -> Iterator[None]:
    """For importing and starting Ray, which otherwise takes orders from the whole network and
    reports its use. Even with reports off it asks the clouds' metadata services where it runs,
    unless the home folder describes a cluster."""
    previous = dict(os.environ)
    with TemporaryDirectory() as home, ExitStack() as patched:
        # Ray reads the first variable once, when it is imported.
        if constants := sys.modules.get("ray._private.ray_constants"):
            patched.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
            vars(constants)["ENABLE_RAY_CLUSTER"] = False
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            USERPROFILE=home,
        )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(previous)


class _ForFirstGpu(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, torch.device) and value.type == "cuda":
            return torch.device, ("cuda", 0)
        if isinstance(value, torch.Tensor) and value.is_cuda:
            return torch.Tensor.to, (value.detach().cpu(), torch.device("cuda", 0))
        return super().reducer_override(value)


def for_first_gpu(value: object) -> bytes:
    """Ray shows a worker only the GPU that it was given, as `cuda:0`."""
    pickled = io.BytesIO()
    _ForFirstGpu(pickled).dump(value)
    return pickled.getvalue()


def _call(work: bytes, task: bytes, expected: str) -> Any:
    if software() != expected:
        raise InputError("A Ray worker has another fuaudit, PyTorch or NumPy. Install the same.")
    return on_one_thread(cloudpickle.loads(work), task)
