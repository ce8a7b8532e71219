"""`fastdiff check`."""

from fastdiff._device import claim_device
from fastdiff.cli._flags import DeviceOption


def check(device: DeviceOption = None) -> None:
    """Describe this build, and check every op against its reference on a device."""
    from fastdiff.check import check_device

    check_device(claim_device(device))
