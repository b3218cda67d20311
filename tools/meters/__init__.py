"""The power meters that `pyagent daq` serves. None has been tried on the real device."""
