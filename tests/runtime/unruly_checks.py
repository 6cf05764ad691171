"""Checks that go wrong in every way, for the runner of `benchmarks.gpu`."""

import os
import time


class Checks:
    def __init__(self, device, small, scratch):
        if device == "absent":
            raise ValueError("There is no such card.")
        self._is_broken = False

    def describe_machine(self):
        return "a machine"

    def device_still_works(self):
        return not self._is_broken

    def by_name(self):
        return {
            "first": self.work,
            "fails": self.fail,
            "after the failure": self.work,
            "breaks the device": self.break_device,
            "after the broken device": self.work,
            "crashes": self.crash,
            "after the crash": self.work,
            "hangs": self.hang,
            "after the hang": self.work,
            "imports from a wheel": self.import_from_wheel,
        }

    def work(self):
        assert not self._is_broken
        return f"process {os.getpid()}"

    def fail(self):
        raise ValueError("a | b\nand a second line")

    def break_device(self):
        self._is_broken = True
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def crash(self):
        os.write(2, b"last words")
        os._exit(3)

    def hang(self):
        time.sleep(600)

    def import_from_wheel(self):
        import carried

        return carried.NAME
