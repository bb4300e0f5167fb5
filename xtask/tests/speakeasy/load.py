"""Runs a driver's entry point in the Speakeasy emulator, and reports what it did as JSON.

Usage: load.py DRIVER [NAME=TEXT]...

Each NAME=TEXT is a string value under the service's Parameters key. Speakeasy maps the image,
resolves its imports and supplies the framework's function table; the hooks add the calls it lacks.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import setuptools  # noqa: F401 (it supplies distutils, which the emulator needs)
from speakeasy import Speakeasy
from speakeasy.winenv.defs import wdf

POINTER_SIZE = 8
REG_SZ = 1
STATUS_SUCCESS = 0
STATUS_OBJECT_NAME_NOT_FOUND = 0xC0000034

# Calls that need only succeed, with the number of their arguments. The driver's thread never runs.
HARMLESS = {
    "EtwRegister": 4,
    "EtwSetInformation": 4,
    "IoAllocateErrorLogEntry": 2,
    "KeAcquireSpinLockRaiseToDpc": 1,
    "KeReleaseSpinLock": 2,
    "PsCreateSystemThread": 7,
}

Arguments = list[int]


class Session:
    """One load of a driver."""

    def __init__(self, parameters: dict[str, str]) -> None:
        self.parameters = parameters
        self.values_read: list[str] = []
        self.printed = ""
        self.emulator = Speakeasy()

    def run(self, path: str) -> dict[str, object]:
        module = self.emulator.load_module(path)
        self.emulator.add_api_hook(self.bind, "wdfldr", "WdfVersionBind")
        self.hook("wdfldr", "WdfRegistryQueryValue", 7, self.query_value)
        self.hook("ntoskrnl", "ExAllocatePool2", 3, self.allocate)
        self.hook("ntoskrnl", "DbgPrintEx", 5, self.print)
        self.hook("ntoskrnl", "KeQueryGroupAffinity", 1, lambda _: 1)
        for name, count in HARMLESS.items():
            self.hook("ntoskrnl", name, count, lambda _: 0)
        self.emulator.run_module(module, all_entrypoints=False)

        entry = self.emulator.get_report()["entry_points"][0]
        return {
            "error": entry["error"] or None,
            "status": int(entry["ret_val"], 16),
            "calls": [call["api_name"].split(".")[-1] for call in entry["apis"]],
            "values_read": self.values_read,
            "printed": self.printed,
        }

    def hook(self, module: str, name: str, count: int, body: Callable[[Arguments], int]) -> None:
        def call(_machine: object, _name: str, _original: object, _arguments: Arguments) -> int:
            return body(self.arguments(count))

        self.emulator.add_api_hook(call, module, name, argc=count)

    def arguments(self, count: int) -> Arguments:
        """Speakeasy passes a hook only the fixed arguments of a variadic function."""
        machine = self.emulator.emu
        registers = [machine.reg_read(name) for name in ("rcx", "rdx", "r8", "r9")]
        stack = machine.get_stack_ptr() + POINTER_SIZE
        slots = [machine.read_ptr(stack + POINTER_SIZE * index) for index in range(4, count)]
        return (registers + slots)[:count]

    def bind(self, *call: Any) -> int:  # noqa: ANN401
        """Adds an entry to the function table, at the place that Speakeasy's layout gives it."""
        machine, _name, original, arguments = call
        status: int = original(arguments)
        info = machine.mem_cast(wdf.WDF_BIND_INFO(POINTER_SIZE), arguments[2])
        address = machine.read_ptr(info.FuncTable)
        table = machine.mem_cast(wdf.WDFFUNCTIONS(POINTER_SIZE), address)
        table.pfnWdfRegistryQueryValue = machine.add_callback("wdfldr", "WdfRegistryQueryValue")
        machine.mem_write(address, table.get_bytes())
        return status

    def query_value(self, arguments: Arguments) -> int:
        _globals, _key, name_at, _capacity, data_at, length_at, kind_at = arguments
        length = int.from_bytes(self.emulator.mem_read(name_at, 2), "little")
        text_at = self.emulator.emu.read_ptr(name_at + POINTER_SIZE)
        name = self.emulator.mem_read(text_at, length).decode("utf-16-le")
        self.values_read.append(name)
        if name not in self.parameters:
            return STATUS_OBJECT_NAME_NOT_FOUND
        data = (self.parameters[name] + "\0").encode("utf-16-le")
        self.emulator.mem_write(data_at, data)
        self.emulator.mem_write(length_at, len(data).to_bytes(4, "little"))
        self.emulator.mem_write(kind_at, REG_SZ.to_bytes(4, "little"))
        return STATUS_SUCCESS

    def allocate(self, arguments: Arguments) -> int:
        _flags, size, _tag = arguments
        return int(self.emulator.mem_alloc(size))

    def print(self, arguments: Arguments) -> int:
        """The driver's format is always "%.*s"."""
        _component, _level, _format, length, text_at = arguments
        self.printed += self.emulator.mem_read(text_at, length & 0xFFFFFFFF).decode()
        return STATUS_SUCCESS


if __name__ == "__main__":
    session = Session(dict(argument.split("=", 1) for argument in sys.argv[2:]))
    json.dump(session.run(sys.argv[1]), sys.stdout)
