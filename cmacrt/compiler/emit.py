"""emit.py CPU FEATURES < assembly > object: LLVM's code generator as a process, since llvmlite serializes threads."""

import sys
from typing import Any

from llvmlite import binding as llvm


def create_machine(cpu: str, features: str) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=3, reloc="pic", codemodel="small")


if __name__ == "__main__":
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(create_machine(*sys.argv[1:]).emit_object(module))
