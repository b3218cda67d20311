"""NI-DAQ, through NI's own package. Channel c has its rail on input 2c and its shunt on input 2c+1."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import nidaqmx
import numpy as np
from nidaqmx.constants import AcquisitionType, TaskMode, TerminalConfiguration
from nidaqmx.stream_readers import AnalogMultiChannelReader

from pyagent.tools.meters.base import BURST_S, Burst, runs_where
from pyagent.wire.caiman import Layout, shunt_columns
from pyagent.wire.errors import Failure

_RATE_HZ = 10_000
_RAIL_VOLTS, _NARROW_RAIL_VOLTS, _SHUNT_VOLTS = 10.0, 5.0, 0.2
_UNSUPPORTED_RANGE = -200077
_BUFFER_S = 10
_TIMEOUT_S = 1.0


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except nidaqmx.errors.DaqNotFoundError:
        raise Failure(
            "the NI-DAQmx driver is not installed; get it from NI, or run `python -m nidaqmx installdriver`"
        ) from None
    except nidaqmx.errors.Error as error:
        raise Failure(f"NI-DAQ: {str(error).splitlines()[0]}") from None


class NiMeter:
    def __init__(self, device: str | None, milliohms: dict[int, int]) -> None:
        self._device = device
        self._milliohms = dict(sorted(milliohms.items()))
        self._task: Any = None
        self._rail_volts = _RAIL_VOLTS  # a board's "5 V" is often a little more
        with _explaining():
            try:
                self._rate_hz = self._true_rate_hz()
            except nidaqmx.errors.DaqError as error:
                if error.error_code != _UNSUPPORTED_RANGE:
                    raise
                self._rail_volts = _NARROW_RAIL_VOLTS
                self._rate_hz = self._true_rate_hz()

    def _true_rate_hz(self) -> float:
        with contextlib.closing(self._new_task()) as task:
            return float(task.timing.samp_clk_rate)  # the device may round it

    def layout(self) -> Layout:
        return Layout("National Instruments", self._rate_hz, shunt_columns(self._milliohms))

    def _new_task(self) -> Any:
        device = self._device or next(iter(nidaqmx.system.System.local().devices.device_names), None)
        if device is None:
            raise Failure("NI's driver finds no device; check its cable")
        task = nidaqmx.Task()
        try:
            for channel in self._milliohms:
                for place, (lowest, highest) in enumerate([(0.0, self._rail_volts), (-_SHUNT_VOLTS, _SHUNT_VOLTS)]):
                    name = f"{device}/ai{2 * channel + place}"
                    task.ai_channels.add_ai_voltage_chan(
                        name, terminal_config=TerminalConfiguration.DIFF, min_val=lowest, max_val=highest
                    )
            task.timing.cfg_samp_clk_timing(
                _RATE_HZ, sample_mode=AcquisitionType.CONTINUOUS, samps_per_chan=_BUFFER_S * _RATE_HZ
            )
        except BaseException:
            task.close()
            raise
        return task

    def start(self) -> int:
        with _explaining():
            self._task = self._new_task()
            self._reader = AnalogMultiChannelReader(self._task.in_stream)
            self._task.control(TaskMode.TASK_COMMIT)  # so that starting is quick, and its time well known
            before_ns = time.perf_counter_ns()
            self._task.start()
        return before_ns

    def read(self) -> Burst:
        volts = np.empty((2 * len(self._milliohms), count := round(BURST_S * _RATE_HZ)))
        with _explaining():
            self._reader.read_many_sample(volts, number_of_samples_per_channel=count, timeout=_TIMEOUT_S)
        rail, amps = volts[::2].T, 1000 * volts[1::2].T / list(self._milliohms.values())
        # Beyond its range an input stays at one value, whatever the voltage is.
        is_beyond = (rail >= self._rail_volts) | (np.abs(volts[1::2].T) >= _SHUNT_VOLTS)
        for channel, channel_is_beyond in zip(self._milliohms, is_beyond.T, strict=True):
            if channel_is_beyond.all():
                raise Failure(
                    f"NI-DAQ: channel {channel} is beyond its range, which is {self._rail_volts:g} V for the rail "
                    f"and {_SHUNT_VOLTS:g} V across the shunt"
                )
        milli = 1000 * np.stack([rail * amps, rail, amps], axis=2).reshape(count, -1)
        return Burst(milli, runs_where(is_beyond.sum(axis=1) > 0))

    def stop(self) -> None:
        if self._task is not None:
            with contextlib.suppress(nidaqmx.errors.Error):
                self._task.close()
        self._task = None
