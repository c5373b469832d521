"""The jobs of llvm_direct.py, through llvmlite's public interface, for releases that it refuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import binding

from spile import _native


class SerialBacklog:
    """Like `_native.Backlog`, for one thread, since llvmlite lets in no second one."""

    def __init__(self, verify: bool, as_assembly: bool) -> None:
        self._verify, self._as_assembly = verify, as_assembly
        self._texts: list[str] = []
        self._results: list[tuple[bool, bytes]] = []

    def add(self, text: str) -> int:
        """The number of modules that another thread should take, which is none."""
        self._texts.append(text)
        return 0

    def close(self) -> None:
        """No thread waits for more."""

    def drop(self) -> None:
        del self._texts[len(self._results) :]

    def work(self, machine: Any, only_once: bool) -> bool:
        pending = self._texts[len(self._results) :][: 1 if only_once else None]
        self._results += [self._compile(machine, text) for text in pending]
        return bool(pending)

    def results(self) -> list[tuple[bool, bytes]]:
        return self._results

    def _compile(self, machine: Any, text: str) -> tuple[bool, bytes]:
        try:
            with (
                binding.create_context() as context,
                binding.parse_assembly(text, context) as module,
            ):
                if self._verify:
                    module.verify()
                if self._as_assembly:
                    return True, machine.emit_assembly(module).encode()
                return True, machine.emit_object(module)
        except RuntimeError as error:
            return False, str(error).encode()


class Public:
    """Linkers and libraries are numbers. Their objects stay here, so that the cycle collector
    never frees one while the process forks.
    """

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()

    def _keep(self, resource: Any) -> int:
        self._objects[id(resource)] = resource
        return id(resource)

    def host(self) -> list[str]:
        try:
            features = binding.get_host_cpu_features().flatten(sort=False)
        except RuntimeError:  # LLVM cannot tell on every system.
            features = ""
        return [binding.get_process_triple(), binding.get_host_cpu_name(), features]

    def enable_all_targets(self) -> None:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()

    def new_machine(self, triple: str, cpu: str, features: str) -> Any:
        return binding.Target.from_triple(triple).create_target_machine(
            cpu, features, opt=1, reloc="pic", codemodel="small"
        )

    def new_backlog(self, verify: bool, as_assembly: bool) -> SerialBacklog:
        return SerialBacklog(verify, as_assembly)

    def new_linker(self) -> int:
        return self._keep(binding.create_lljit_compiler(use_jit_link=True))

    def free_linker(self, linker: int) -> None:
        self._objects.pop(linker).close()

    def link(
        self, linker: int, name: str, objects: Sequence[bytes], symbol: str
    ) -> tuple[int, int]:
        """The new library, and the symbol's address."""
        builder = binding.JITLibraryBuilder()
        for code in objects:
            builder.add_object_img(code)
        for imported, address in _native.SYMBOLS.items():
            builder.import_symbol(imported, address)
        library = builder.add_current_process().export_symbol(symbol)
        library = library.link(self._objects[linker], name)
        return self._keep(library), library[symbol]

    def unload(self, library: int) -> None:
        self._objects.pop(library).close()
